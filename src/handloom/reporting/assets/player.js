// Plays one episode. `row` is always that of the picture on the screen, which a video's currentTime is not.

class Player {
  constructor(video, onChange) {
    Object.assign(this, { video, onChange, row: 0, wanted: 0, playing: false, rate: 1, source: null });
    video.onerror = () => {
      this.source = null;
      this.why = "The video does not open. Keep the report where it lay against the dataset, or use handloom report --serve.";
      this.seek(this.wanted);
    };
    video.onended = () => this.pause();
    video.onloadedmetadata = () => this.seek(this.wanted);
  }

  open(episode, camera, row) {
    const place = episode.videos[camera] ?? {}, path = place.file ? `${dataset.place}/${place.file}` : `assets/${place.copy}`;
    const address = place.file || place.copy ? path.split("/").map(encodeURIComponent).join("/") : null;
    Object.assign(this, { episode, source: address && place, why: place.why, row, wanted: row });
    this.pause();
    // Also for the same file: only a new picture calls back, and this one may be on the screen already.
    if (address) this.video.src = address;
    else this.video.removeAttribute("src");
    this.video.cancelVideoFrameCallback(this.request ?? 0);
    this.watch();
  }

  watch() {
    this.request = this.video.requestVideoFrameCallback((_, { mediaTime }) => {
      this.watch();
      if (!this.source) return;
      const row = Math.round((mediaTime - this.source.start_s) * dataset.fps), last = this.episode.rows - 1;
      if (this.playing && row >= last) {
        this.pause();
        this.seek(last);  // the file may go on with another episode
      }
      if (row >= 0 && row <= last) this.show(row);
    });
  }

  show(row) {
    this.row = row;
    if (this.playing) this.wanted = row;
    this.onChange();
  }

  seek(row) {
    this.wanted = Math.min(Math.max(row, 0), this.episode.rows - 1);
    if (!this.source) this.show(this.wanted);
    else if (this.video.readyState) this.video.currentTime = this.source.start_s + (this.wanted + 0.5) / dataset.fps;
  }

  play() {
    if (this.wanted === this.episode.rows - 1) this.seek(0);
    this.playing = true;
    this.video.playbackRate = this.rate;
    clearInterval(this.timer);
    if (this.source) this.video.play().catch(() => this.pause());
    else this.timer = setInterval(() => (this.row < this.episode.rows - 1 ? this.seek(this.row + 1) : this.pause()), 1e3 / dataset.fps / this.rate);
    this.onChange();
  }

  pause() {
    const wasPlaying = this.playing;
    this.playing = false;
    this.video.pause();
    clearInterval(this.timer);
    if (wasPlaying) this.seek(this.wanted);  // it may have run on by a frame
    this.onChange();
  }
}
