-- Argo CD's health check for echelon.dev/RolloutGroup. docs/guide-gitops.md says how to install it.
-- It needs none of the Lua libraries that Argo CD turns off.

local status = obj.status or {}

-- The status of an earlier spec says nothing about this one, whether it was good or bad.
if status.observedGeneration == nil or status.observedGeneration ~= obj.metadata.generation then
  return {status = "Progressing", message = "Echelon has yet to see this spec"}
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready, stalled = conditions.Ready or {}, conditions.Stalled or {}

if stalled.status == "True" then
  return {status = "Degraded", message = stalled.message}
elseif ready.status == "True" then
  return {status = "Healthy", message = ready.message}
elseif status.state == "Paused" then
  return {status = "Suspended", message = ready.message}
end
-- This includes the states Degraded and Blocked, which a node drain causes too and which end by themselves.
return {status = "Progressing", message = ready.message}
