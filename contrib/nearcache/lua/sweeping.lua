-- Deleting a tag renames its set, which deletes the values. A sweep then frees them, a slice at a time.
-- The backlog lists the unfinished sweeps, as an id and a tag, by the time of their last slice.
local backlog = 'ember-sweeps:' .. scope

-- A slice ends once it has seen this many keys and tags, which takes about a millisecond.
local sliceWork = 200

local function sweptSet(id) return 'ember-swept:' .. scope .. id end

-- Runs one slice. Returns how many values it freed and how many members are left, with a space between.
local function sweep(id, tag)
  local set, seen, work, freed = sweptSet(id), 0, 0, 0
  for _, member in ipairs(redis.call('ZRANGE', set, 0, sliceWork / 2 - 1)) do
    local tags, others = tagsOf(member), {}
    for _, each in ipairs(tags) do
      if each ~= tag then others[#others + 1] = each end
    end
    -- A member that was written again has lost the tag, or is in the tag's new set.
    if #others < #tags and not isListed(member, {tag}) then
      if isListed(member, others) then freed = freed + 1 end
      remove(member)
    end
    seen, work = seen + 1, work + 1 + #tags
    if work >= sliceWork then break end
  end
  if seen > 0 then redis.call('ZREMRANGEBYRANK', set, 0, seen - 1) end

  local left = redis.call('ZCARD', set)
  if left > 0 then
    redis.call('ZADD', backlog, decimal(nowMillis()), id .. ' ' .. tag)
  else
    redis.call('ZREM', backlog, id .. ' ' .. tag)
  end
  return decimal(freed) .. ' ' .. decimal(left)
end

