// Shows the list of jobs, or with ?job=ID one job. Strings reach the page only as text nodes.

const PAGE_SIZE = 96; // Jobs or nodes in a list, until more are asked for.
const SLOW_MS = 10000;
const STACKS_SETTLE_MS = 10000; // Nodes save their stacks a little after a round has ended.
const CAUSES = {
  exit: "worker exit", hang: "hang", "node-lost": "node lost", check: "failed check",
  drain: "drain", unknown: "other", paused: "paused", forming: "first forming",
};
const ACTIVITIES = {
  waiting: "waits for its peers",
  busy: "is busy while others wait",
  idle: "is idle while others wait",
  stopped: "is stopped by a signal",
  "often-waiting": "spends much of each step waiting for its peers",
  straggling: "is a straggler: the others keep waiting for it",
};

// It stays encoded, since an id need not be UTF-8.
const jobId = /[?&]job=([^&]+)/.exec(location.search)?.[1];
const limits = {};
let latest;

// Elements

const byId = (id) => document.getElementById(id);

// el("p.quiet", "text", child). Children that are false or empty are left out.
function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  element.append(...children.flat().filter(Boolean));
  return element;
}

function toned(tone, name, ...children) {
  const element = el(name, ...children);
  element.dataset.tone = tone;
  return element;
}

const badge = (tone, text = tone) => toned(tone, "span.badge", text);

// Replaces only the children that differ, so that selections and focus outlast an update.
function fill(parent, ...children) {
  const wanted = children.flat().filter(Boolean);
  wanted.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > wanted.length) parent.lastChild.remove();
}

// The first of `items` as elements, and a button for more.
function paged(name, items, make, size = PAGE_SIZE) {
  const limit = limits[name] ?? size;
  const more = items.length > limit && el("button", `Show more (${count(items.length - limit)} left)`);
  if (more) {
    more.onclick = () => {
      limits[name] = 4 * (limits[name] ?? size);
      render();
    };
  }
  return [items.slice(0, limit).map(make), more];
}

// Words

const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (share) => `${(Math.floor(share * 1000) / 10).toFixed(1)}%`;
const causeName = (kind) => CAUSES[kind] ?? kind;
const between = (from, to) => Math.max(0, Date.parse(to) - Date.parse(from));
const clockFormat = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});
const clock = (time) => Number.isNaN(Date.parse(time)) ? time : clockFormat.format(new Date(time));

function duration(ms) {
  if (ms < 1000) return ms > 0 ? `${Math.round(ms)}ms` : "0s";
  if (ms < 10000) return `${(ms / 1000).toFixed(1)}s`;
  const s = Math.floor(ms / 1000), m = Math.floor(s / 60), h = Math.floor(m / 60);
  if (m < 1) return `${s}s`;
  if (h < 1) return `${m}m ${s % 60}s`;
  return h < 24 ? `${h}h ${m % 60}m` : `${Math.floor(h / 24)}d ${h % 24}h`;
}

// Workers colour their output for a terminal.
const withoutColours = (text) => text.replace(/\x1b\[[0-9;]*m/g, "");

// "stalled", "straggling" or nothing, from the kinds of a job's activity.
function pace(kinds) {
  if (kinds.some((kind) => kind !== "straggling" && kind !== "often-waiting")) return "stalled";
  return kinds.includes("straggling") ? "straggling" : "";
}

// The list of jobs

const COLUMNS = ["Nodes", "Restarts", "Uptime", "Time lost"];
const STATE_ORDER = ["running", "pending", "unreadable", "abandoned", "failed", "completed"];

function jobRow(job) {
  const slow = pace(job.activity ?? []);
  const values = job.state === "unreadable" ? [] : [
    `${count(job.alive)} of ${count(job.max_nodes)}`, `${job.restarts} of ${job.max_restarts}`,
    percent(job.uptime_share), duration(job.lost_ms),
  ];
  const cells = values.map((value, index) => {
    const cell = el("span", value);
    cell.dataset.label = COLUMNS[index];
    return cell;
  });
  const row = el("a.job", el("b", job.job), el("span", badge(job.state), " ", slow && badge(slow)),
    cells, job.message && el("p.quiet", job.message));
  row.href = `?job=${job.link}`;
  return row;
}

function renderJobs(jobs) {
  const wanted = byId("job-filter").value.trim().toLowerCase();
  const found = jobs
    .filter((job) => job.job.toLowerCase().includes(wanted) || job.state === wanted)
    .sort((a, b) => STATE_ORDER.indexOf(a.state) - STATE_ORDER.indexOf(b.state));
  const heading = found.length
    ? el("div.job.quiet", ["Job", "State", ...COLUMNS].map((name) => el("span", name)))
    : el("p.quiet", jobs.length ? "No job matches." : "The store has no jobs yet.");
  fill(byId("jobs"), heading, ...paged("jobs", found, jobRow));
  byId("list").hidden = false;
}

// One job: figures and time

function renderActivity(job) {
  const line = (one) => el("div", `Rank ${one.rank} on `, el("span", one.node),
    ` ${ACTIVITIES[one.kind]}`, one.detail && [" in ", el("span", one.detail)],
    el("span.quiet", `, since ${clock(one.since)}`));
  fill(byId("activity"), job.activity.length && toned("stalled", "div.notice", job.activity.map(line)));
}

function renderFigures(job) {
  const { running_ms, forming_ms, lost_ms } = job.time;
  const alive = job.peers.filter((peer) => peer.alive).length;
  const size = [...new Set([job.min_nodes, job.max_nodes])].map(count).join(" to ");
  const figure = (label, value, note) =>
    el("div.card", el("span.quiet", label), el("b", value), el("small", note));
  fill(byId("figures"),
    figure("Uptime", percent(job.uptime_share),
      `ran ${duration(running_ms)} of ${duration(running_ms + forming_ms + lost_ms)}`),
    figure("Time lost", duration(lost_ms), "to restarts and pauses"),
    figure("Nodes alive", count(alive), `the job takes ${size}`),
    figure("Generation", count(job.generation), `${job.restarts} of ${job.max_restarts} restarts spent`));
}

function renderTime({ time }) {
  const causes = [
    ...time.lost_by_cause, { kind: "paused", ms: time.paused_ms }, { kind: "forming", ms: time.forming_ms },
  ].map(({ kind, ms }) => ({ tone: kind, label: causeName(kind), ms }));
  const nodes = time.lost_by_node.map(({ node, ms }) => ({ tone: "", label: node, ms }));
  const most = Math.max(...[...causes, ...nodes].map((row) => row.ms));
  const bar = ({ tone, label, ms }) => {
    const length = el("i");
    length.style.width = `${100 * ms / most}%`;
    return toned(tone, "div.bar", el("span", label), length, el("span", duration(ms)));
  };
  const bars = (rows) => rows.filter((row) => row.ms > 0).sort((a, b) => b.ms - a.ms).map(bar);
  fill(byId("time"), most > 0 ? bars(causes) : el("p.quiet", "No time has been lost."),
    nodes.length && el("h3", "The same time, by node"), bars(nodes));
}

// One job: generations

// The past rounds and the running one. `resumed` is when the wait after a round was over, or the
// present if it is not, and `earlier` marks the rounds of an earlier run under this id.
function roundsOf(job) {
  const first = job.events.findLast((event) => event.kind === "opened")?.generation ?? 0;
  const rounds = job.rounds.map((round) => ({ ...round, earlier: round.generation < first }));
  if (job.state === "running" && job.round_started &&
      !rounds.some((round) => round.generation >= job.generation)) {
    rounds.push({
      generation: job.generation, nodes: job.peers.length, started: job.round_started, ended: job.now,
      running: true,
    });
  }
  rounds.forEach((round, index) => {
    if (round.earlier || !round.cause) return;
    const next = job.generation > round.generation ? job.round_started : job.state === "pending" && job.now;
    round.resumed = rounds[index + 1]?.started ?? next;
  });
  return rounds;
}

function renderTimeline(job, allRounds) {
  const rounds = allRounds.filter((round) => !round.earlier && Date.parse(round.started) > 0);
  if (!rounds.length) return fill(byId("timeline"), el("p.quiet", "No generation is on record yet."));
  const from = rounds[0].started, to = rounds.at(-1).resumed || rounds.at(-1).ended;
  const share = (began, ended) => 100 * between(began, ended) / Math.max(1, between(from, to));
  const tones = new Set();
  const part = (tone, began, ended, title, name = "span") => {
    const element = toned(tone, name);
    element.title = `${title}: ${duration(between(began, ended))} from ${clock(began)}`;
    element.style.width = element.style.flexBasis = `${share(began, ended)}%`;
    tones.add(tone);
    return element;
  };
  const parts = rounds.flatMap(({ generation, nodes, started, ended, resumed, cause }) => {
    const ran = part("running", started, ended, `Generation ${generation} on ${plural(nodes, "node")}`);
    if (share(started, ended) > 4) ran.append(String(generation));
    return cause ? [ran, part(cause.kind, ended, resumed || ended, causeName(cause.kind))] : [ran];
  });
  const pauses = job.pauses.filter(({ began }) => began >= from).map(({ began, ended }) => {
    const pause = part("paused", began, ended, "paused", "span.pause");
    pause.style.left = `${share(from, began)}%`;
    return pause;
  });
  const legend = el("div.legend", [...tones].map((tone) => toned(tone, "span.dot", causeName(tone))));
  fill(byId("timeline"), el("div.track", parts, pauses),
    el("div.axis.quiet", el("span", clock(from)), legend, el("span", clock(to))));
}

// One job: nodes

// Those with a rank come first, in its order.
function nodesOf(job) {
  const ended = job.state === "completed" || job.state === "failed";
  const nodes = job.peers.map(({ name, rank, alive, finished }) =>
    ({ name, rank, state: finished ? "finished" : alive ? "alive" : ended ? "left" : "gone" }));
  const ranked = new Map(nodes.map((node) => [node.name, node]));
  for (const { node, kind } of job.activity) {
    if (ranked.get(node)?.state === "alive" && !kind.endsWith("waiting")) ranked.get(node).state = pace([kind]);
  }
  const mark = (names, state) => {
    for (const name of names) {
      if (ranked.has(name)) ranked.get(name).state = state;
      else nodes.push({ name, state });
    }
  };
  mark(job.waiting, job.state === "running" ? "spare" : "waiting");
  mark(job.quarantined, "quarantined");
  mark(job.drained, "drained");
  return nodes;
}

// A square for each rank. There may be thousands, so they are changed in place.
function renderNodeMap(nodes) {
  const map = byId("node-map");
  if (map.children.length !== nodes.length) map.replaceChildren(...nodes.map(() => el("i")));
  [...map.children].forEach((square, rank) => {
    const { name, state } = nodes[rank];
    const title = `rank ${rank}: ${name}, ${state}`;
    if (square.title === title) return;
    square.title = title;
    Object.assign(square.dataset, { tone: state, rank });
  });
}

function renderNodes(job) {
  const nodes = nodesOf(job);
  const counts = new Map();
  for (const { state } of nodes) counts.set(state, (counts.get(state) ?? 0) + 1);
  fill(byId("node-counts"),
    el("div.legend", [...counts].map(([state, n]) => toned(state, "span.dot", `${count(n)} ${state}`))));

  const large = job.peers.length > PAGE_SIZE;
  renderNodeMap(large ? nodes.slice(0, job.peers.length) : []);
  const wanted = byId("node-filter").value.trim().toLowerCase();
  const found = nodes.filter(({ name, rank, state }) => name.toLowerCase().includes(wanted) ||
    state === wanted || (rank !== undefined && [`${rank}`, `rank ${rank}`].includes(wanted)));
  // In a large job, the few that differ from the rest would be pages away.
  if (large) found.sort((a, b) => counts.get(a.state) - counts.get(b.state));
  const chip = ({ name, rank, state }) => toned(state, "div.chip", el("span", name),
    el("small", rank === undefined ? state : `rank ${rank} · ${state}`));
  const group = (title, members) => {
    const [chips, more] = paged(title, members, chip, large ? 12 : PAGE_SIZE);
    return members.length ? [el("h3", title), el("div.chips", chips), more] : [];
  };
  const byRank = group(large ? "Ranks, the rarest state first" : "By rank",
    found.filter((node) => node.rank !== undefined));
  const others = group("Without a rank", found.filter((node) => node.rank === undefined));
  fill(byId("nodes"), large ? [...others, ...byRank] : [...byRank, ...others],
    !found.length && el("p.quiet", nodes.length ? "No node matches." : "The job has no nodes."));
}

// One job: restarts

const restarts = new Map(); // By generation and start. They are kept, so that open ones stay open.

function newRestart(generation, open) {
  const restart = {
    generation, summary: el("summary"), output: el("div"), stacks: el("div.stacks"), stackTexts: [],
  };
  restart.element = el("details.restart", restart.summary, restart.output, restart.stacks);
  restart.element.open = open;
  restart.element.ontoggle = () => {
    restart.stacksUntil = performance.now() + STACKS_SETTLE_MS;
    loadStacks(restart);
  };
  return restart;
}

async function loadStacks(restart) {
  if (!restart.element.open || restart.loading || performance.now() > restart.stacksUntil) return;
  restart.loading = true;
  const { error, data } = await ask(`api/stacks?job=${jobId}&generation=${restart.generation}`);
  restart.loading = false;
  if (error) restart.stacksUntil = performance.now() + STACKS_SETTLE_MS;
  if (!data) return fill(restart.stacks, el("p.quiet", `The stacks cannot be read: ${error}`));
  fill(restart.stacks,
    data.groups.flatMap(({ ranks, stack }) => [el("h3", `Stack of ${ranks}`), el("pre", stack)]),
    data.left_out && el("p.quiet", `${plural(data.left_out, "more stack")} not shown.`),
    !data.groups.length && el("p.quiet", data.message || "No stacks are on record."));
  const first = !restart.stackTexts.length && data.groups.length;
  restart.stackTexts = data.groups.map((group) => group.stack);
  if (first) render();
}

function renderRestart(restart, job, { generation, nodes, started, ended, resumed, earlier, cause, failure }) {
  const cost = earlier ? "an earlier run" : resumed && `${duration(between(ended, resumed))} lost`;
  fill(restart.summary, badge(cause.kind, causeName(cause.kind)), el("span", cause.message),
    el("span.cost", [`generation ${generation}`, cost].filter(Boolean).join(" · ")));
  // Until all nodes are back and the cause is settled, there is only the first report.
  failure ??= !cause.node && job.last_failure?.generation === generation && job.last_failure;
  const text = (title, body) => body ? [el("h3", title), el("pre", withoutColours(body))] : [];
  // A hung worker's detail is its stack.
  const said = failure && [failure.stderr_tail, ...restart.stackTexts].some((other) => other.includes(failure.detail));
  fill(restart.output,
    el("p.quiet", `It ran on ${plural(nodes, "node")} for ${duration(between(started, ended))}, until ${clock(ended)}.`),
    failure && text(`stderr of rank ${failure.rank} on ${failure.node}`, failure.stderr_tail),
    failure && !said && text("Detail", failure.detail));
  // Slow nodes may still add their stacks while the next round forms.
  if (resumed === job.now) restart.stacksUntil = performance.now() + STACKS_SETTLE_MS;
  loadStacks(restart);
}

function renderRestarts(job, rounds) {
  const ended = new Map(rounds.filter((round) => round.cause)
    .map((round) => [`${round.generation} ${round.started}`, round]));
  for (const [key, restart] of restarts) {
    if (ended.has(key)) continue;
    restart.element.remove();
    restarts.delete(key);
  }
  const newest = [...ended.keys()].at(-1);
  for (const [key, round] of ended) {
    if (!restarts.has(key)) {
      restarts.set(key, newRestart(round.generation, key === newest && !byId("restarts").querySelector("[open]")));
      byId("restarts").prepend(restarts.get(key).element);
    }
    renderRestart(restarts.get(key), job, round);
  }
  const note = job.rounds_error ? `The past rounds cannot be read: ${job.rounds_error}`
    : !ended.size && "No restart is on record.";
  fill(byId("restarts-note"), note && el("div", note));
}

function renderJob(job) {
  const slow = pace((job.activity ?? []).map((one) => one.kind));
  document.title = `${job.job} · ${job.state} · muster`;
  fill(byId("title"), el("h1", job.job), badge(job.state), slow && badge(slow),
    job.message && el("p.quiet", job.message));
  byId("job").hidden = !job.peers;
  if (!job.peers) return;
  const rounds = roundsOf(job);
  renderActivity(job);
  renderFigures(job);
  renderTimeline(job, rounds);
  renderTime(job);
  renderNodes(job);
  renderRestarts(job, rounds);
  fill(byId("events"), job.events.map(({ time, kind, message }) =>
    el("div.event", el("span.quiet", clock(time)), el("span", kind), el("span", message))).reverse());
}

// Staying up to date

function render() {
  if (latest) (jobId ? renderJob : renderJobs)(latest.data);
}

// The server's answer. If it gave none, `lost` is set beside the error.
async function ask(path) {
  try {
    // A relative URL would fail if the page's own had a login in it.
    const url = new URL(path, location.origin + location.pathname);
    const response = await fetch(url, { signal: AbortSignal.timeout(15000) });
    if (response.ok) return await response.json();
    return { lost: "The dashboard's server refuses", error: await response.text() || `HTTP ${response.status}` };
  } catch (error) {
    return { lost: "The dashboard's server is out of reach", error: error.message };
  }
}

function troubleIn({ lost, error, unreachable, age_ms }) {
  if (lost) return lost;
  if (error) return unreachable ? "The store is out of reach" : "The store cannot be read";
  return age_ms > SLOW_MS ? "The store is slow to read" : "";
}

async function update() {
  const answer = await ask(jobId ? `api/job?job=${jobId}` : "api/jobs");
  if (answer.data) latest = { data: answer.data, at: Date.now() - answer.age_ms };
  const trouble = troubleIn(answer);
  const shown = latest ? ` This is how things stood at ${clockFormat.format(latest.at)}.` : "";
  fill(byId("trouble"), trouble && [el("b", `${trouble}.`), el("span", shown), el("div.quiet", answer.error)]);
  byId("trouble").hidden = !trouble;
  document.body.classList.toggle("stale", Boolean(trouble));
  byId("live").dataset.tone = trouble ? "stale" : "live";
  fill(byId("live"), el("span", trouble ? "not live" : "live"));
  render();
}

async function follow() {
  try {
    if (!document.hidden || !latest) await update();
  } finally {
    setTimeout(follow, latest?.data.peers?.length > 1000 ? 3000 : 1000);
  }
}

byId("job-filter").oninput = byId("node-filter").oninput = render;
byId("node-map").onclick = ({ target }) => {
  if (!target.dataset.rank) return;
  byId("node-filter").value = `rank ${target.dataset.rank}`;
  render();
};
follow();
