-- Prints a round as JSON. A script counts the answers that it rejects in `wrong`.

local threads = {}
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"calls": %d, "duration_us": %d, "median_us": %d, "p99_us": %d, "errors": '
      .. '{"connect": %d, "read": %d, "write": %d, "timeout": %d, "status": %d, "body": %d}}',
    summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.connect, errors.read, errors.write, errors.timeout, errors.status,
    threads[1]:get("wrong")
  ))
end
