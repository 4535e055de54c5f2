"""Rewrite the pages of settings and commands in docs/reference/. `make reference` runs this."""

from manual.pages import FOLDER, committed, pages

if __name__ == "__main__":
    texts = pages()
    FOLDER.mkdir(exist_ok=True)
    for path in committed():
        path.unlink()
    for name, text in texts.items():
        (FOLDER / name).write_text(text, encoding="utf-8", newline="\n")
