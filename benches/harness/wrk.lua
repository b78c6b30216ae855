-- Sends the requests in the file args[1] in turn. With a file args[2], every answer must equal it,
-- or contain it if the status args[3] is that of a refusal.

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
    local wanted = tonumber(args[3]) or 200
    function response(status, _, body)
      if body:sub(1, 3) == ":\n\n" then body = body:sub(4) end
      local fits = body == expected or wanted ~= 200 and body:find(expected, 1, true)
      if status ~= wanted or not fits then wrong = wrong + 1 end
    end
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end
