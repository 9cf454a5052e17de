-- Runs the next slice of a sweep.
return once(function() return sweep(nextArg(), nextArg()) end)
