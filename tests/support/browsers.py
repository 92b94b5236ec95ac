"""One way to drive Chromium and a stock Firefox, which Playwright cannot do, for the tests of saved work."""

import shutil
import time
from contextlib import contextmanager

import pytest
from marionette_driver import By
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette


def eventually(read, expected=True, seconds=30):
    deadline = time.monotonic() + seconds
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.02)
    assert found == expected


class Tab:
    def text(self, selector):
        return self.evaluate(f"document.querySelector({selector!r})?.innerText ?? null")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map(own => own.innerText)")

    def choose(self, selector, value):
        fire = "for (const kind of ['input', 'change']) own.dispatchEvent(new Event(kind, {bubbles: true}))"
        self.evaluate(f"(own => {{ own.value = {value!r}; {fire} }})(document.querySelector({selector!r}))")


class ChromiumTab(Tab):
    def __init__(self, context, address, downloads):
        self.page, self.downloads = context.new_page(), downloads
        self.page.goto(address)
        self.evaluate, self.reload, self.press = (
            self.page.evaluate,
            self.page.reload,
            self.page.keyboard.press,
        )

    def click(self, selector, times=1):
        self.page.bring_to_front()
        self.page.locator(selector).first.click(click_count=times)

    def download(self, selector):
        with self.page.expect_download() as download:
            self.click(selector)
        download.value.save_as(path := self.downloads / download.value.suggested_filename)
        return path


class FirefoxTab(Tab):
    def __init__(self, driver, address, downloads):
        self._driver, self._handle, self.downloads = driver, driver.open(type="tab")["handle"], downloads
        self.driver.navigate(address)

    @property
    def driver(self):
        self._driver.switch_to_window(self._handle)
        return self._driver

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}", sandbox=None)

    def reload(self):
        self.driver.refresh()

    def press(self, key):
        named = {"Space": Keys.SPACE, "ArrowDown": Keys.ARROW_DOWN, "Enter": Keys.RETURN}
        self.driver.actions.sequence("key", "keyboard").send_keys(named.get(key, key)).perform()

    def click(self, selector, times=1):
        self.evaluate(f"document.querySelector({selector!r}).scrollIntoView({{block: 'center'}})")
        mouse = self.driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        mouse.pointer_move(0, 0, origin=self.driver.find_element(By.CSS_SELECTOR, selector))
        for _ in range(times):
            mouse.pointer_down().pointer_up()
        mouse.perform()
        self.driver.actions.release()

    def download(self, selector):
        before = set(self.downloads.iterdir())
        self.click(selector)

        def finished():
            return [
                own
                for own in set(self.downloads.iterdir()) - before
                if own.suffix != ".part" and own.stat().st_size
            ]

        eventually(lambda: len(finished()), 1)
        return finished()[0]


@contextmanager
def chromium(browser, downloads):
    with browser.new_context() as context:
        yield lambda address: ChromiumTab(context, address, downloads)


@contextmanager
def firefox(folder, downloads):
    if not (program := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    preferences = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    preferences["browser.download.alwaysOpenPanel"] = False
    driver = Marionette(
        bin=program, headless=True, port=0, workspace=str(folder), gecko_log=str(folder), prefs=preferences
    )
    try:
        driver.start_session()
        yield lambda address: FirefoxTab(driver, address, downloads)
    finally:
        driver.cleanup()
