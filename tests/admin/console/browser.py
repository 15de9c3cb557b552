"""A browser tab on the console, read as a person reads it."""

import re

PHONE = {"width": 320, "height": 740}


class Tab:
    def __init__(self, context):
        self.page = context.new_page()
        self.requests, self.faults = [], []
        self.page.on("request", lambda request: self.requests.append(request))
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("console", self._note)

    def _note(self, message):
        """Violations of the Content-Security-Policy come this way. So do the API's refusals, which are no fault."""
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def sign_in(self, url, key, fragment=""):
        self.url = url
        self.page.goto(f"{url}/console{fragment}")
        self.enter(key)

    def enter(self, key):
        self.page.get_by_label("Cachegate key").fill(key)
        self.page.keyboard.press("Enter")
        self.settle()

    def open(self, fragment):
        self.moving(lambda: self.page.goto(f"{self.url}/console{fragment}"))

    def follow(self, name):
        self.moving(self.page.get_by_role("link", name=name, exact=True).first.click)

    def choose(self, label, option):
        self.moving(lambda: self.page.get_by_label(label, exact=True).select_option(label=option))

    def press(self, key):
        """A key that leads to another page."""
        self.moving(lambda: self.page.keyboard.press(key))

    def reload(self):
        self.page.reload()
        self.settle()

    def moving(self, action):
        """Does something that leads to another page, and waits for that page."""
        heading = self.page.locator("h1").element_handle()
        action()
        heading.wait_for_element_state("hidden")
        self.settle()

    def settle(self):
        self.page.evaluate(
            """async () => {
                const deadline = Date.now() + 20_000;
                while (document.querySelector("[aria-busy]")) {
                    if (Date.now() > deadline) throw new Error("The page is still loading.");
                    await new Promise(requestAnimationFrame);
                }
            }"""
        )

    def text(self, selector="main"):
        return self.page.locator(selector).inner_text()

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def chosen(self, label):
        return self.page.get_by_label(label, exact=True).evaluate("select => select.selectedOptions[0].text")

    def top_of(self, selector):
        """In pixels from the top of the window."""
        return self.page.locator(selector).first.bounding_box()["y"]

    def focused(self):
        return self.page.evaluate("document.activeElement.textContent")

    def tiles(self):
        tiles = self.page.locator(".tiles div").all()
        return {tile.locator("dt").inner_text(): tile.locator("b").inner_text() for tile in tiles}

    def rows(self, section=None):
        """A table's cells by column, each without its small print."""
        within = self.page.get_by_role("region", name=section, exact=True) if section else self.page.locator("main")
        return within.locator("tbody tr").evaluate_all(
            """rows => rows.map(row => Object.fromEntries([...row.cells].map(cell => [
                cell.dataset.title,
                [...cell.childNodes].map(node => node.nodeName == "SMALL" ? "" : node.textContent).join("").trim(),
            ])))"""
        )


class Shown:
    """Equals the text of a figure that is `value` to its last digit, and "unknown" only if `value` is None."""

    def __init__(self, value):
        self.value = value

    def __eq__(self, text):
        if self.value is None or text == "unknown":
            return self.value is None and text == "unknown"
        digits = re.sub(r"[$,%+]| ms", "", text)
        scale = 100 if text.endswith("%") else 1
        return abs(float(digits) - scale * self.value) <= 0.5001 * 10 ** -len(digits.partition(".")[2])

    def __repr__(self):
        return f"Shown({self.value})"
