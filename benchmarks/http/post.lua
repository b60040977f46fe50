-- For wrk: post the file named first, with the content type named second, and print the figures as JSON.
function init(args)
  wrk.method = "POST"
  wrk.body = io.open(args[1], "rb"):read("*a")
  wrk.headers["Content-Type"] = args[2]
  if args[2] == "application/jsonl" then -- each line is a body of its own, and they take turns
    wrk.headers["Content-Type"] = "application/json"
    local requests, sent = {}, 0
    for line in io.lines(args[1]) do requests[#requests + 1] = wrk.format(nil, nil, nil, line) end
    wrk.request = function()
      sent = sent + 1
      return requests[sent % #requests + 1]
    end
    request = wrk.request
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"rate": %f, "median_ms": %f, "p99_ms": %f, "errors": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
