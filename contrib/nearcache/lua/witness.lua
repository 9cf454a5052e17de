-- Every script starts with this file, which finds out whether it runs on the server that the caller tracks.
-- Only the caller's link subscribes to the channel, and subscriptions are neither replicated nor saved.
-- The refusal is the code of the error to give elsewhere, or '' to go on.
local channel, refusal = ARGV[1], ARGV[2]
local tracked = channel ~= '' and redis.call('PUBSUB', 'NUMSUB', channel)[2] > 0
if not tracked and refusal ~= '' then
  return redis.error_reply(refusal .. ' this connection does not lead to the tracked server')
end

