-- Sends the requests in the file args[1] in turn. With a file args[2], every answer must equal it.

require("report")

local requests, turn = {}, 0

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for length in file:lines() do
    table.insert(requests, file:read(tonumber(length)))
  end
  -- wrk keeps no bodies unless this function exists.
  if args[2] then
    local expected = assert(io.open(args[2], "rb")):read("*a")
    function response(status, _, body)
      if status ~= 200 or body ~= expected then wrong = wrong + 1 end
    end
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end
