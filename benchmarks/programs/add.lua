-- For wrk: calls `add` with a new id each time, and checks that each reply holds its id plus one.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  body, id, right, wrong = args[1], tonumber(args[2]), 0, 0
end

function request()
  id = id + 1
  return wrk.format("POST", nil, nil, string.format(body, id, id))
end

function response(status, headers, reply)
  local answered = reply:match('"id":(%d+)')
  if status == 200 and answered and tonumber(reply:match('"text":"(%d+)"')) == answered + 1 then
    right = right + 1
  else
    wrong, sample = wrong + 1, status .. " " .. reply
  end
end

function done(summary)
  local errors, thread = summary.errors, threads[1]
  local failed = thread:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  print(string.format("counted %d %d %d %s", thread:get("right"), failed, summary.duration, thread:get("sample") or ""))
end
