// The settings that tell arms apart, and those needed to repeat a run.

/** A nested object as [dotted key, value] pairs. */
function dottedEntries(object, prefix = "") {
  return Object.entries(object ?? {}).flatMap(([key, value]) => {
    if (Array.isArray(value)) return [[prefix + key, JSON.stringify(value)]];
    return value && typeof value === "object" ? dottedEntries(value, `${prefix}${key}.`) : [[prefix + key, value]];
  });
}

function armSettings({ run, settings }) {
  const { models, seeds, version, experiment } = run.info;
  const identities = Object.entries(models ?? {}).map(([role, { name, revision, adapter, device, dtype, quantize }]) => (
    [role, { name, revision, adapter, device, dtype, quantize }]));
  const shared = { models: Object.fromEntries(identities), task: experiment?.task, seeds, version };
  return new Map([settings.search, settings.task, settings.resolved, shared].flatMap((it) => dottedEntries(it)));
}

function differingSettingsCard({ arms }) {
  const settings = arms.map(armSettings);
  const keys = [...new Set(settings.flatMap((it) => [...it.keys()]))];
  const differing = keys.filter((key) => new Set(settings.map((it) => it.get(key) ?? null)).size > 1);
  const columns = differing.map((key) => ({ name: key, value: (arm) => settings[arms.indexOf(arm)].get(key) }));
  return differing.length > 0 && tableCard("Settings that differ", [armColumn(), ...columns], arms);
}

function repeatCard(run, amongSeveralRuns) {
  const { models, environment, shard } = run.info;
  const toml = run.experiment_toml;
  const model = ([role, it]) => [role, [it.name, it.revision, it.dtype, it.quantize, it.device].filter(Boolean).join(" · ")];
  const hardware = environment?.devices?.map((it) => it.hardware).join(", ");
  const save = toml ? quietButton("Save TOML", () => download("experiment", "toml", "application/toml", toml)) : null;
  const command = `branchwise run experiment.toml${shard ? ` --shard ${shard.join("/")}` : ""}`;
  if (!toml && !environment) return null;
  return card(
    amongSeveralRuns ? `Repeat ${run.name}` : "Repeat this run",
    save,
    facts([
      ["Branchwise", run.info.version], ["torch", environment?.torch], ["system", environment?.system],
      ["hardware", hardware], ["cores", environment?.cores], ["concurrency", run.info.concurrency],
      ...Object.entries(models ?? {}).map(model),
    ]),
    toml ? [el("h3", null, "Save this, and run ", el("code", null, command)), el("pre", null, toml)] : null,
    keptDetails("Each arm's settings, with the defaults filled in", `${slug(run.name)}.settings`,
      el("pre", null, JSON.stringify(run.info.arms ?? [], null, 2))),
  );
}
