"""Pages in a real browser."""


def opened(browser, url, width=1200, **options):
    """The page with all its charts drawn and nothing wider than the screen, and the addresses that it asked for."""
    page, requests, errors = browser.new_page(viewport={"width": width, "height": 900}, **options), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: line.type == "error" and errors.append(line.text))
    page.goto(url)
    for chart in page.locator(".chart").all():
        chart.locator("svg .role-mark :is(path, line)").first.wait_for(state="attached")
        assert chart.locator("svg").bounding_box()["width"] > 280
    assert not errors
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page, requests
