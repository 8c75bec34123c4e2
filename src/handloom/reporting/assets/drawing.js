// The three canvases: over the video, in 3D, and along time.

const SIDES = ["left", "right"], BRIGHT = ["#3cc8ff", "#ffbe28"], NEAR_M = 0.02, AHEAD_S = 1;
const colour = name => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const isOf = (span, side) => span.hand === "both" || span.hand === SIDES[side];

function cleared(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas, pen = canvas.getContext("2d");
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  pen.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(pen, { lineCap: "round", lineJoin: "round", font: "12px system-ui, sans-serif" });
  return [pen, width, height];
}

// A null breaks the line.
function stroke(pen, places, style, width) {
  Object.assign(pen, { strokeStyle: style, lineWidth: width }).beginPath();
  places.forEach((place, n) => place && pen[places[n - 1] ? "lineTo" : "moveTo"](...place));
  pen.stroke();
}

function drawSkeleton(pen, places, style) {
  stroke(pen, dataset.skeleton.parents.flatMap((parent, n) => [places[n], places[parent], null]), style, 2);
}

// To the end of the hand's span, or for a moment where it has none.
function future(episode, row, side) {
  const span = episode.spans.findLast(each => isOf(each, side) && each.start <= row && row < each.stop);
  return episode.paths[side].slice(row, span ? span.stop : row + Math.round(AHEAD_S * dataset.fps));
}

function drawOverlay(canvas, video, episode, row, shows) {
  const [pen, width, height] = cleared(canvas);
  if (!shows || !episode.joints_camera || !video.videoWidth) return;
  const scale = Math.min(width / video.videoWidth, height / video.videoHeight), [fx, fy, cx, cy] = episode.intrinsics[row];
  const left = (width - scale * video.videoWidth) / 2, top = (height - scale * video.videoHeight) / 2;
  const project = ([x, y, z]) => (z > NEAR_M ? [left + scale * (cx + fx * x / z), top + scale * (cy + fy * y / z)] : null);
  pen.rect(left, top, width - 2 * left, height - 2 * top);
  pen.clip();
  for (const side of [0, 1].filter(side => episode.valid[row][side])) {
    drawSkeleton(pen, points(episode.joints_camera[row], side, 21).map(project), BRIGHT[side]);
    const path = future(episode, row, side).map(each => each && project(toCamera(episode.world_from_camera[row], each)));
    for (let n = path.length - 1; n > 0; n--) {
      stroke(pen, [path[n], path[n - 1]], `hsl(${240 - 240 * n / (path.length - 1)} 100% 50%)`, 3);
    }
  }
}

const orbit = { yaw: 0.7, pitch: 0.45 };

function drawSpace(canvas, episode, row) {
  const [pen, width, height] = cleared(canvas), poses = episode.world_from_camera;
  // A camera's world has y down, and a robot's z up.
  const turn = point => {
    const [x, y, z] = poses ? point : [-point[1], -point[2], point[0]], { yaw, pitch } = orbit;
    const depth = z * Math.cos(yaw) - x * Math.sin(yaw);
    return [x * Math.cos(yaw) + z * Math.sin(yaw), y * Math.cos(pitch) - depth * Math.sin(pitch)];
  };
  const first = Math.max(row - 5 * dataset.fps, 0), near = path => path.slice(first, first + 10 * dataset.fps);
  const paths = [...episode.paths.map(near), poses ? near(poses).map(pose => toWorld(pose, [0, 0, 0])) : []];
  const seen = paths.flat().filter(Boolean).map(turn);
  if (!seen.length) return;
  const [xs, ys] = [0, 1].map(axis => [Math.min, Math.max].map(end => end(...seen.map(each => each[axis]))));
  const scale = Math.min(width / (xs[1] - xs[0] + 0.25), height / (ys[1] - ys[0] + 0.25));
  const project = point => {
    const [x, y] = turn(point);
    return [width / 2 + scale * (x - (xs[0] + xs[1]) / 2), height / 2 + scale * (y - (ys[0] + ys[1]) / 2)];
  };
  const placed = path => path.map(each => each && project(each));
  paths.forEach((path, n) => stroke(pen, placed(path), colour(SIDES[n] ?? "faint"), 0.6));
  for (const side of [0, 1].filter(side => episode.valid[row][side])) {
    const style = colour(SIDES[side]), now = project(episode.paths[side][row]);
    if (poses) drawSkeleton(pen, points(episode.joints_camera[row], side, 21).map(each => project(toWorld(poses[row], each))), style);
    else stroke(pen, [now, [now[0] + 0.1, now[1]]], style, 10);
  }
  if (poses) {
    const [fx, fy, cx, cy] = episode.intrinsics[row], eye = [0, 0, 0];
    const corners = [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([x, y]) => [0.06 * x * cx / fx, 0.06 * y * cy / fy, 0.06]);
    const lines = corners.flatMap((corner, n) => [eye, corner, corners[(n + 1) % 4], null]);
    stroke(pen, lines.map(each => each && project(toWorld(poses[row], each))), colour("ink"), 1.2);
  }
  stroke(pen, [[8, height - 8], [8 + 0.1 * scale, height - 8]], colour("faint"), 2);
  Object.assign(pen, { fillStyle: colour("faint") }).fillText("10 cm", 8, height - 14);
}

const LANE_PX = 24;

function drawTimeline(canvas, episode, row, shownAs) {
  const [pen, width, height] = cleared(canvas), x = at => width * at / episode.rows, top = 2 * LANE_PX + 4;
  const speeds = episode.speed_m_s ?? episode.speed_rad_s ?? [], fastest = speeds.flat().reduce((a, b) => (b > a ? b : a), 0.05);
  for (const side of [0, 1]) {
    const y = side * LANE_PX, style = colour(SIDES[side]);
    Object.assign(pen, { fillStyle: colour("panel") }).fillRect(0, y, width, LANE_PX - 2);
    const isAbsent = episode.valid.every(valid => !valid[side]) && episode.valid.some(valid => valid[1 - side]);
    const spans = episode.spans.filter(span => (isAbsent ? span.hand === SIDES[side] : isOf(span, side)));
    for (const span of spans) {
      const { caption, bad } = shownAs(span), length = Math.max(x(span.stop - span.start) - 1, 1);
      pen.save();
      Object.assign(pen, { fillStyle: colour(bad ? "bad" : span.hand) }).beginPath();
      pen.rect(x(span.start), y, length, LANE_PX - 2);
      pen.fill();
      pen.clip();
      Object.assign(pen, { fillStyle: "#fff" }).fillText(caption, x(span.start) + 4, y + 15);
      pen.restore();
    }
    stroke(pen, spans.flatMap(span => [span.start, span.stop]).flatMap(at => [[x(at), top], [x(at), height], null]), `${style}55`, 1);
    const hatches = [];
    for (let at = 0; at < width; at += 4) {
      const rows = episode.valid.slice(Math.floor(at / x(1)), Math.ceil((at + 4) / x(1)));
      if (rows.some(valid => !valid[side])) hatches.push([at, y + LANE_PX - 3], [at + 4, y + 1], null);
    }
    stroke(pen, hatches, `${colour("ink")}88`, 0.8);
    const place = (speed, at) => [x(at + 0.5), height - 1 - (height - top - 2) * speed[side] / fastest];
    stroke(pen, speeds.map((speed, at) => (Number.isFinite(speed[side]) ? place(speed, at) : null)), style, 1.5);
  }
  const label = speeds.length ? `${fastest.toFixed(2)} ${episode.speed_m_s ? "m/s" : "rad/s"}` : "";
  Object.assign(pen, { fillStyle: colour("faint") }).fillText(label, width - pen.measureText(label).width - 4, top + 12);
  stroke(pen, [[x(row + 0.5), 0], [x(row + 0.5), height]], colour("ink"), 1.5);
}
