// A reviewer's marks. The browser keeps them, and `save` writes the file that `handloom convert --review` reads.

class Marks {
  constructor(onChange) {
    Object.assign(this, { onChange, name: `handloom ${dataset.name} ${dataset.id}`, all: new Map(), unsaved: false });
    this.recall();
    addEventListener("storage", () => { this.recall(); onChange(); });  // from another tab
    addEventListener("beforeunload", event => this.unsaved && event.preventDefault());
  }

  static id({ key, span }) {
    return JSON.stringify([key, span?.hand, span?.start, span?.stop]);
  }

  static blank(episode, span) {
    const { hand, start, stop, caption } = span ?? {};
    return { episode: episode.index, key: episode.key, span: span ? { hand, start, stop, caption } : null, bad: false, caption: null };
  }

  recall() {
    try {
      this.all = new Map(JSON.parse(localStorage[this.name] ?? "[]").map(mark => [Marks.id(mark), mark]));
    } catch { /* a browser may deny its storage */ }
  }

  of(episode, span) {
    const blank = Marks.blank(episode, span);
    return { ...blank, ...this.all.get(Marks.id(blank)), span: blank.span, episode: episode.index };
  }

  put(...marks) {
    for (const mark of marks) {
      if (mark.bad || mark.caption) this.all.set(Marks.id(mark), mark);
      else this.all.delete(Marks.id(mark));
    }
    try {
      localStorage[this.name] = JSON.stringify([...this.all.values()]);
    } catch {
      this.unsaved = true;
    }
    this.onChange();
  }

  save() {
    const text = JSON.stringify({ format_version: dataset.format_version, marks: [...this.all.values()] }, null, 1);
    element("a", { href: URL.createObjectURL(new Blob([text], { type: "application/json" })), download: "review.json" }).click();
    this.unsaved = false;
  }

  async open(file) {
    const { format_version, marks } = JSON.parse(await file.text());
    if (format_version !== dataset.format_version || !marks?.every(mark => mark.key)) throw new Error("it holds no marks");
    this.put(...marks);
  }
}
