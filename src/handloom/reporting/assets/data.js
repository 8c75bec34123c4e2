// Loads the scripts that hold the data, and gives an episode's rows as arrays.

const waiting = new Map();
const $ = id => document.getElementById(id);

function loaded(name, content) {
  waiting.get(name).forEach(resolve => resolve(content));
  waiting.set(name, []);
}

function load(name) {
  return new Promise((resolve, reject) => {
    waiting.set(name, [...(waiting.get(name) ?? []), resolve]);
    const script = element("script", { src: `assets/${name}.js`, onload: () => script.remove() });
    script.onerror = () => reject(new Error(`assets/${name}.js is missing. Run handloom report again.`));
    document.head.append(script);
  });
}

// Children that are strings become text, and never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function unpacked({ kind, unit, width, bytes }) {
  const text = atob(bytes), raw = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) raw[n] = text.charCodeAt(n);
  const values = new window[`${kind}Array`](raw.buffer);
  return row => Array.from(values.subarray(row * width, (row + 1) * width), value => value * unit);
}

let lastPart = {};

async function loadEpisode(line) {
  if (lastPart.number !== line.part) lastPart = { number: line.part, content: load(`part-${line.part}`) };
  const part = await lastPart.content, episode = { ...line, ...part.episodes[line.index] };
  part.readers ??= Object.entries(part.arrays).map(([name, packed]) => [name, unpacked(packed)]);
  for (const [name, read] of part.readers) {
    episode[name] = Array.from({ length: line.rows }, (_, row) => read(episode.first + row));
  }
  episode.spans = episode.spans
    .map(([hand, start, stop, caption, author]) => ({ hand, start, stop, caption: caption ?? "", author }))
    .sort((a, b) => a.start - b.start);
  return withPaths(episode);
}

// Poses are the first three rows of their matrix.
const toWorld = (pose, [x, y, z]) => [0, 4, 8].map(n => pose[n] * x + pose[n + 1] * y + pose[n + 2] * z + pose[n + 3]);
const toCamera = (pose, [x, y, z]) =>
  [0, 1, 2].map(n => pose[n] * (x - pose[3]) + pose[n + 4] * (y - pose[7]) + pose[n + 8] * (z - pose[11]));
const points = (values, side, count) =>
  Array.from({ length: count }, (_, n) => values.slice(3 * (side * count + n), 3 * (side * count + n + 1)));

// Each palm or tool in the world, and null where it is invalid.
function withPaths(episode) {
  const at = (row, side) => {
    if (episode.tools_m) return points(episode.tools_m[row], side, 1)[0];
    const joints = points(episode.joints_camera[row], side, 21), { palm } = dataset.skeleton;
    const mean = [0, 1, 2].map(axis => palm.reduce((sum, joint) => sum + joints[joint][axis], 0) / palm.length);
    return toWorld(episode.world_from_camera[row], mean);
  };
  if (episode.tools_m || episode.joints_camera) {
    episode.paths = [0, 1].map(side => episode.valid.map((valid, row) => (valid[side] ? at(row, side) : null)));
  }
  return episode;
}
