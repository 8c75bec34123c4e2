// The list, the episode that is open, and the keys.

const PAGE = 100;
let dataset, player, marks, episode, found = [], listed = PAGE, chosen = null;
const seconds = rows => `${(rows / dataset.fps).toFixed(1)} s`;
const folded = text => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const ORDERS = {
  number: (a, b) => a.index - b.index,
  worst: (a, b) => a.quality - b.quality,
  best: (a, b) => b.quality - a.quality,
  longest: (a, b) => b.rows - a.rows,
};

function search() {
  const words = folded($("search").value).split(/\s+/).filter(Boolean);
  if (words.length) dataset.folded ??= dataset.texts.map(folded);
  const has = (line, word) =>
    String(line.index) === word || [line.source, ...line.said, ...line.rules].some(text => dataset.folded[text].includes(word));
  found = dataset.episodes.filter(line => words.every(word => has(line, word))).sort(ORDERS[$("sort").value]);
  listed = PAGE;
  showList();
}

function showList() {
  const bad = new Set([...marks.all.values()].filter(mark => mark.bad && !mark.span).map(mark => mark.episode));
  $("count").textContent = `${found.length.toLocaleString("en")} of ${dataset.episodes.length.toLocaleString("en")} episodes`;
  $("more").hidden = found.length <= listed;
  $("list").replaceChildren(...found.slice(0, listed).map(line => element(
    "a",
    { href: `#${line.index}`, className: bad.has(line.index) ? "bad" : "", ariaCurrent: line.index === episode?.index ? "true" : null },
    element("span", {}, element("b", {}, line.index), ` · ${seconds(line.rows)} · quality ${line.quality.toFixed(2)} · ${dataset.texts[line.source]}`.replace(/ · $/, "")),
    element("span", { className: "faint" }, line.said.slice(0, 4).map(text => dataset.texts[text]).join(" ")),
  )));
}

const asked = () => dataset.episodes.find(line => `#${line.index}` === location.hash) ?? dataset.episodes[0];

async function openEpisode() {
  const line = asked(), opened = line && await loadEpisode(line);
  if (!line || line !== asked()) return;
  [episode, chosen] = [opened, null];
  const from = episode.start_s === null ? "" : ` · ${dataset.texts[line.source]} from ${episode.start_s.toFixed(1)} s`;
  $("title").textContent = `Episode ${line.index}${from}`;
  const flaws = new Map(episode.flaws), rules = line.rules.map(rule => dataset.texts[rule]);
  $("broken").textContent = rules.map(rule => (flaws.has(rule) ? `${rule}: ${flaws.get(rule)}` : rule)).join(" · ");
  [$("episode").hidden, $("space").hidden, $("drawn").parentNode.hidden] = [false, !episode.paths, !episode.joints_camera];
  $("spans").replaceChildren(...episode.spans.map(spanRow));
  player.open(episode, $("camera").selectedIndex, 0);
  showMarks();
  $("list").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
}

function spanRow(span) {
  const own = episode, change = values => marks.put({ ...marks.of(own, span), ...values });
  const text = element("input", { type: "text", ariaLabel: "Caption", title: span.author ? `By ${span.author}` : "", value: marks.of(own, span).caption ?? span.caption });
  // A field drops line breaks, which is no correction.
  text.oninput = () => change({ caption: text.value.trim() === span.caption.replace(/[\r\n]/g, "").trim() ? null : text.value.trim() || null });
  text.onblur = showMarks;
  const box = element("input", { type: "checkbox", onchange: () => change({ bad: box.checked }) });
  const go = element("button", { className: span.hand, onclick: () => goTo(span) }, `${span.hand} ${(span.start / dataset.fps).toFixed(1)} to ${seconds(span.stop)}`);
  span.view = { text, box, row: element("div", { className: "span row" }, go, text, element("label", {}, box, " Bad")) };
  return span.view.row;
}

function showMarks() {
  showList();
  if (!episode) return;
  $("bad").checked = marks.of(episode, null).bad;
  for (const span of episode.spans) {
    const { bad, caption } = marks.of(episode, span), { text, box, row } = span.view;
    if (text !== document.activeElement) text.value = caption ?? span.caption;
    text.classList.toggle("changed", Boolean(caption));
    row.classList.toggle("bad", (box.checked = bad));
  }
  $("said").textContent = `${marks.all.size} marked`;
  $("marks").replaceChildren(...[...marks.all.values()].reverse().map(mark => element(
    "p", {},
    element("button", { onclick: () => marks.put({ ...mark, bad: false, caption: null }) }, "Undo"), " ",
    element("a", { href: `#${Number(mark.episode)}` }, `Episode ${mark.episode}`),
    mark.span ? `, ${mark.span.hand} from ${seconds(mark.span.start)}: ` : ": ", mark.bad ? "bad" : mark.caption,
  )));
  draw();
}

// The one that was chosen, while it lasts, or else the last that began.
function currentSpan() {
  const holds = span => span && span.start <= player.wanted && player.wanted < span.stop;
  return holds(chosen) ? chosen : episode.spans.findLast(holds);
}

function goTo(span) {
  if (span) player.seek((chosen = span).start);
  draw();
}

function stepSpan(step) {
  const { spans } = episode, now = currentSpan(), isLater = span => span.start > player.wanted;
  goTo(now ? spans[spans.indexOf(now) + step] : step > 0 ? spans.find(isLater) : spans.findLast(span => !isLater(span)));
}

function stepEpisode(step) {
  const place = found.indexOf(asked()) + step;
  listed = Math.max(listed, place + 1);
  if (found[Math.max(place, 0)]) location.hash = found[Math.max(place, 0)].index;
}

function draw() {
  if (player.episode !== episode) return;
  const { row } = player, now = currentSpan();
  [$("screen").hidden, $("why").hidden, $("why").textContent] = [!dataset.cameras.length, !player.why, player.why ?? ""];
  $("play").textContent = player.playing ? "Pause" : "Play";
  $("frame").textContent = `frame ${row} of ${episode.rows}, ${seconds(row)}`;
  $("task").textContent = episode.tasks.length ? `Task: ${episode.tasks.findLast(([start]) => start <= row)[1]}` : "";
  episode.spans.forEach(span => span.view.row.classList.toggle("now", span === now));
  drawOverlay($("overlay"), $("video"), episode, row, $("drawn").checked && $("camera").selectedIndex === 0);
  if (episode.paths) drawSpace($("space"), episode, row);
  drawTimeline($("timeline"), episode, row, span => {
    const { bad, caption } = marks.of(episode, span);
    return { bad, caption: caption ?? span.caption };
  });
}

function stepFrames(count) {
  player.pause();
  player.seek(player.wanted + count);
}

const KEYS = {
  " ": () => (player.playing ? player.pause() : player.play()),
  ArrowLeft: ({ shiftKey }) => stepFrames(shiftKey ? -Math.round(dataset.fps) : -1),
  ArrowRight: ({ shiftKey }) => stepFrames(shiftKey ? Math.round(dataset.fps) : 1),
  ArrowUp: () => stepEpisode(-1),
  ArrowDown: () => stepEpisode(1),
  p: () => stepSpan(-1),
  n: () => stepSpan(1),
  x: () => currentSpan()?.view.box.click(),
  e: () => currentSpan()?.view.text.select(),
  b: () => $("bad").click(),
  o: () => $("drawn").click(),
  c: () => { $("camera").selectedIndex = ($("camera").selectedIndex + 1) % dataset.cameras.length; $("camera").onchange(); },
  s: () => marks.save(),
  "/": () => $("search").select(),
};

function listen() {
  onkeydown = event => {
    if (event.target.matches("[type=text], [type=search], select")) {
      if (event.key === "Enter" && event.target === $("search") && found.length) location.hash = found[0].index;
      if (["Enter", "Escape"].includes(event.key)) event.target.blur();
    } else if (episode && KEYS[event.key] && !(event.ctrlKey || event.metaKey || event.altKey)) {
      event.preventDefault();
      KEYS[event.key](event);
    }
  };
  [onhashchange, onresize] = [openEpisode, () => episode && draw()];
  $("search").oninput = search;
  $("sort").onchange = () => { search(); $("sort").blur(); };
  $("more").onclick = () => { listed += PAGE; showList(); };
  [$("play").onclick, $("back").onclick, $("on").onclick] = [KEYS[" "], () => stepFrames(-1), () => stepFrames(1)];
  $("rate").onchange = () => { player.rate = Number($("rate").value); $("rate").blur(); if (player.playing) player.play(); };
  $("camera").onchange = () => { player.open(episode, $("camera").selectedIndex, player.wanted); $("camera").blur(); };
  $("drawn").onchange = draw;
  $("bad").onchange = () => marks.put({ ...marks.of(episode, null), bad: $("bad").checked });
  $("save").onclick = KEYS.s;
  $("open").onchange = ({ target: { files: [file] } }) => marks.open(file)
    .catch(error => { $("said").textContent = `${file.name} cannot be opened: ${error.message}`; })
    .finally(() => { $("open").value = ""; });
  $("timeline").onpointerdown = $("timeline").onpointermove = ({ buttons, offsetX, offsetY, target }) => {
    if (!buttons) return;
    const row = Math.floor(episode.rows * offsetX / target.clientWidth);
    chosen = episode.spans.findLast(span => isOf(span, Math.floor(offsetY / LANE_PX)) && span.start <= row);
    player.seek(row);
  };
  $("space").onpointermove = ({ buttons, movementX, movementY }) => {
    if (!buttons) return;
    Object.assign(orbit, { yaw: orbit.yaw - movementX / 100, pitch: orbit.pitch + movementY / 100 });
    draw();
  };
}

addEventListener("unhandledrejection", ({ reason }) => { $("count").textContent = reason.message; });
Promise.all([load("list"), load("place")]).then(([list, place]) => {
  const episodes = list.episodes.map(([index, rows, quality, part, source, said, rules]) => ({ index, rows, quality, part, source, said, rules }));
  dataset = { ...list, place, episodes };
  [player, marks] = [new Player($("video"), draw), new Marks(showMarks)];
  $("camera").append(...dataset.cameras.map(name => element("option", {}, name)));
  $("camera").hidden = dataset.cameras.length < 2;
  listen();
  search();
  return openEpisode();
});
