-- Posts the form args[1] to /token. Further arguments are refresh tokens, one for each grant and
-- more than there are connections: a request takes one, and its answer gives back the successor.

require("report")

local headers = { ["Content-Type"] = "application/x-www-form-urlencoded" }
local form, fixed
local newest, seen = {}, {}

function init(args)
  form = args[1]
  for n = 2, #args do
    table.insert(newest, args[n])
    seen[args[n]] = true
  end
  if #newest == 0 then fixed = wrk.format("POST", "/token", headers, form) end
end

function request()
  if fixed then return fixed end
  -- Only wrong answers empty the pool, and those have already failed the round.
  local token = table.remove(newest, 1) or ""
  return wrk.format("POST", "/token", headers, form .. "&refresh_token=" .. token)
end

function response(status, _, body)
  if status ~= 200 or not body:find('"access_token":"', 1, true) then
    wrong = wrong + 1
  elseif not fixed then
    -- A grant has one token per generation, so only a rotation brings one that is new.
    local successor = body:match('"refresh_token":"([^"]+)"')
    if successor and not seen[successor] then
      seen[successor] = true
      table.insert(newest, successor)
    else
      wrong = wrong + 1
    end
  end
end
