"""nn.lesson: the page's making, and its behaviour in a real browser."""

import copy
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from playwright.sync_api import sync_playwright
from support import XOR, flat, table

import nn

X, Y = table(6, 2, 1)
LOSSES, EPOCHS, RATE = ["squared_error", "cross_entropy"], 30, 0.5
STEPS = ["Forward pass: hidden layer", "Forward pass: output layer", "Error"]
STEPS += [f"{a}: {b} layer" for a in ("Backward pass", "Update") for b in ("output", "hidden")]


def start():
    return nn.MLP([2, 5, 1], init="uniform", seed=0)


def trained(loss):
    """The whole set is one batch, so the order of the rows doesn't matter."""
    net = start()
    nn.fit(net, X, Y, loss=loss, optimizer=nn.SGD(RATE), batch_size=None, epochs=EPOCHS)
    return net


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("The lesson's browser tests need `chromium` on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens some HTML. Any complaint from the page, or any request, fails the test."""
    context, trouble, path = browser.new_context(), [], tmp_path / "lesson.html"

    def open_page(html, width=1366, height=768):
        path.write_text(html, "utf-8")
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": height})
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", trouble.append)
        page.on(
            "request", lambda r: r.url.startswith(("data:", path.as_uri())) or trouble.append(r)
        )
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert trouble == []


@pytest.fixture(scope="module")
def lesson():
    options = {"lr": RATE, "epochs": EPOCHS, "batch_size": None, "examples": [1, 4]}
    return nn.lesson(start(), X, Y, losses=LOSSES, **options)


@pytest.fixture
def page(visit, lesson):
    return visit(lesson.html)


def number(text):
    return float(text.split("=")[-1].replace("−", "-"))


def values(page):
    """The value at the end of each line in numbers."""
    return [number(text) for text in page.locator("#card .numbers .value").all_text_contents()]


def formula(page):
    return page.locator("#card .result").last.text_content()


def part(page, key):
    return page.locator(f'#diagram [data-key="{key}"]')


def lit(page, kind):
    parts = page.locator(f"#diagram .{kind}.active").all()
    return {each.get_attribute("data-key") for each in parts}


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def assert_shown(shown, expected):
    assert_allclose(shown, np.ravel(expected), rtol=6e-4)


def test_stepping_shows_the_engines_numbers(page):
    s = nn.signals(start(), X[1], Y[1])
    seen = []
    for title in STEPS:
        assert page.inner_text("#title") == title
        seen.append(values(page))
        page.keyboard.press("ArrowRight")
    assert_shown(seen[0][1::2], s.b[0])
    assert_shown(seen[1][1:], s.prediction)
    assert_shown(seen[2], s.error)
    assert_shown(seen[3], s.g)
    assert_shown(seen[4], s.e[0])
    assert_shown(seen[5], RATE * np.outer(s.g, [*s.b[0], -1]))
    assert_shown(seen[6], RATE * np.outer(s.e[0], [*X[1], -1]))
    assert page.is_disabled("#next")
    assert page.inner_text("#check").startswith("✓")


def test_buttons_and_keys_step_both_ways(page):
    assert page.is_disabled("#back")
    moves = [("Next", 1), ("Next", 2), ("Back", 1), ("Update", 5)]
    for name, step in moves:
        press(page, name)
        assert page.inner_text("#title") == STEPS[step]
    for key, step in [("ArrowLeft", 4), ("Home", 0), ("ArrowLeft", 0), ("PageDown", 1), ("End", 6)]:
        page.keyboard.press(key)
        assert page.inner_text("#title") == STEPS[step]


def test_the_active_parts_light_up(page):
    hidden = {f"neuron 0 {h}" for h in range(5)}
    assert lit(page, "node") == hidden
    assert lit(page, "edge") == {f"weight 0 {i} {h}" for i in range(2) for h in range(5)}
    assert part(page, "neuron 1 0").locator(".value").text_content() == ""
    press(page, "Hidden e")
    assert lit(page, "node") == hidden
    assert lit(page, "edge") == {f"weight 1 {h} 0" for h in range(5)}
    shown = [number(text) for text in page.locator("#diagram .signal").all_text_contents()]
    s = nn.signals(start(), X[1], Y[1])
    assert_shown(shown, [*s.e[0], *s.g])


def test_a_click_gives_a_neuron_or_weight_its_own_chain_rule(page):
    s = nn.signals(start(), X[1], Y[1])
    part(page, "neuron 0 2").locator("circle").click()
    assert page.inner_text("#title") == "Neuron b₃"
    assert_shown(values(page)[1:], [s.b[0][2], s.e[0][2], -RATE * s.e[0][2]])

    part(page, "weight 1 0 0").click()
    assert page.inner_text("#title") == "Weight w₁₁"
    assert_shown(values(page), [RATE * s.g[0] * s.b[0][0], s.g[0]])

    part(page, "weight 0 1 3").press("Enter")
    assert_shown(values(page), [RATE * s.e[0][3] * X[1, 1], s.e[0][3]])
    assert lit(page, "edge") == {"weight 0 1 3", "weight 1 3 0"}
    page.keyboard.press("Escape")
    assert page.inner_text("#title") == STEPS[0]


def test_the_loss_changes_g_but_not_the_recurrence_for_e(page):
    seen = {}
    for loss in LOSSES:
        press(page, loss)
        s = nn.signals(start(), X[1], Y[1], loss)
        for name, expected in [("Output g", s.g), ("Hidden e", s.e[0])]:
            press(page, name)
            assert_shown(values(page), expected)
            seen[loss, name] = formula(page)
    assert seen["squared_error", "Output g"] == "gj=yˆj(1−yˆj)(yj−yˆj)"
    assert seen["cross_entropy", "Output g"] == "gj=yj−yˆj"
    assert seen["squared_error", "Hidden e"] == seen["cross_entropy", "Hidden e"]


def test_the_other_notation_flips_the_sign(page):
    press(page, "δ, Θ")
    press(page, "4")
    s = nn.signals(start(), X[4], Y[4])
    for name, expected in [("Output δ", -s.g), ("Hidden δ", -s.e[0])]:
        press(page, name)
        assert formula(page).startswith("δ")
        assert_shown(values(page), expected)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_slider_follows_training(page, loss):
    press(page, loss)
    press(page, "Hidden e")
    before = page.get_attribute("#fitted image", "href")
    page.press("#slider", "End")
    net = trained(loss)
    assert page.inner_text("#epoch") == f"Epoch {EPOCHS}"
    assert_shown(values(page), nn.signals(net, X[1], Y[1], loss).e[0])
    weight = part(page, "weight 0 1 3").locator("title").text_content()
    assert_shown(number(weight), net.layers[0].weight.data[1, 3])
    error = number(page.inner_text("#curve figcaption"))
    assert_shown(error, nn.signals(net, X, Y, loss).error.mean())
    assert page.get_attribute("#fitted image", "href") != before


def test_play_runs_to_the_last_epoch(page):
    page.clock.install()
    press(page, "Play")
    page.clock.run_for(10_000)
    assert page.inner_text("#epoch") == f"Epoch {EPOCHS}"
    assert page.inner_text("#play") == "Play"


def test_the_boundary_is_drawn_where_the_network_puts_it(visit):
    net = nn.MLP([2, 1])
    net.layers[0].weight.data[...], net.layers[0].threshold.data[...] = [[0.0], [20.0]], 10.0
    page = visit(nn.lesson(net, XOR[0], XOR[0][:, 1], epochs=0).html)
    corners = page.evaluate("""async () => {
        const image = new Image();
        image.src = document.querySelector("#fitted image").href.baseVal;
        await image.decode();
        const pen = new OffscreenCanvas(2, 2).getContext("2d");
        pen.drawImage(image, 0, 0, 2, 2);
        return [...pen.getImageData(0, 0, 2, 2).data];
    }""")
    red, _, blue, _ = np.reshape(corners, (4, 4)).T
    assert list(blue > red) == [True, True, False, False]  # class 1 is blue, and x₂ points up
    assert page.is_hidden("#slider")


def test_each_example_shows_its_own_case(visit):
    net = nn.MLP([1, 1], output="linear")
    net.layers[0].weight.data[...] = 1.0
    page = visit(nn.lesson(net, [0.5, 3.0], [0.0, 0.0], "huber", epochs=0).html)
    press(page, "Output g")
    for row, expected, relation in [("0", -0.5, "≤"), ("1", -1, ">")]:
        press(page, row)
        assert values(page) == [expected]
        assert page.locator("#card .remark mo:visible").all_text_contents().count(relation) == 1
        assert page.locator("#card .numbers mi:visible", has_text="sign").count() == int(row)
    assert page.locator("#fitted polyline").count() == 1


def test_a_neurons_value_is_not_rounded_to_zero_or_one(visit):
    page = visit(nn.lesson(nn.MLP([4, 1], seed=0), [[4e-5, 0.9999, 1, 0]], [1], epochs=0).html)
    values = [part(page, f"neuron -1 {i}").locator(".value").text_content() for i in range(4)]
    assert re.fullmatch("4e−5 1.000? 1 0", " ".join(values))


def test_names_stay_text(visit):
    name = "</script><img src=x>"
    frame = pd.DataFrame(X, columns=[name, "$script <!--"])
    options = {"losses": {name: "lmls"}, "classes": [name], "title": name, "epochs": 1}
    page = visit(nn.lesson(start(), frame, Y, **options).html)
    part(page, "neuron -1 0").locator("circle").click()
    assert page.inner_text("#title") == f"Input x₁: {name}"
    assert page.inner_text("h1") == page.inner_text("#loss") == page.title() == name
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("width", [375, 828, 1101], ids=["phone", "notebook", "small laptop"])
def test_it_fits_narrow_windows(visit, lesson, width):
    page = visit(lesson.html, width, 740)
    for _ in STEPS:
        boxes = page.locator("html, #diagram, #card, nav")
        assert boxes.evaluate_all("all => all.every(box => box.scrollWidth <= box.clientWidth)")
        page.keyboard.press("ArrowRight")


def test_it_works_inside_a_notebook(visit, lesson):
    frame = visit('<meta charset="utf-8">' + lesson._repr_html_()).frame_locator("iframe")
    frame.locator("#next").click()
    assert frame.locator("#title").inner_text() == STEPS[1]


def test_a_wide_network_is_elided(visit):
    net = nn.MLP([784, 128, 10], output="softmax", seed=0)
    x, y = table(10, 784, 1)[0], np.eye(10)
    lesson = nn.lesson(net, x, y, "cross_entropy", epochs=1, examples=[3])
    assert len(lesson.html.encode()) < 5_000_000
    page = visit(lesson.html)
    part(page, "neuron 0 127").locator("circle").click()
    assert_shown(values(page)[2], nn.signals(net, x[3], y[3], "cross_entropy").e[0][127])
    assert page.locator("#diagram .node").count() < 25
    assert part(page, "neuron 1 3").count() == 1  # the true class
    assert page.is_hidden("#fitted")


def test_an_estimator_brings_its_scaling_and_names(visit):
    frame, labels = pd.DataFrame(100 * X, columns=["age", "height"]), list("abcabc")
    model = nn.MLPClassifier((3,), max_iter=5, random_state=0).fit(frame, labels)
    page = visit(nn.lesson(model, frame, labels, epochs=2, examples=[2]).html)
    press(page, "Output g")
    assert_shown(values(page), [0, 0, 1] - model.predict_proba(frame)[2])
    assert "height" in page.text_content("#diagram")


def test_the_default_page_is_small_and_leaves_the_network_alone():
    net = start()
    html = nn.lesson(net, *XOR).html
    assert len(html.encode()) < 1_000_000
    assert re.findall(r'"name":"(\w+)","views"', html) == LOSSES
    assert_array_equal(flat(net), flat(start()))
    assert all(p.grad is None for p in net.parameters())


@pytest.mark.parametrize("optimizer", [nn.Momentum(0.2), nn.AdaptiveRate(), nn.LBFGS()], ids=repr)
def test_the_callers_optimiser_is_left_alone(optimizer):
    before = copy.deepcopy(vars(optimizer))
    assert (
        f"trained by {optimizer!r}" in nn.lesson(start(), X, Y, optimizer=optimizer, epochs=3).html
    )
    assert vars(optimizer) == before


def test_a_loss_that_cannot_be_compiled_still_trains_without_a_warning(recwarn):
    def loss(p, t):
        return (p - t) ** 2 if p.item() > t.item() else abs(p - t)

    nn.lesson(start(), X[:1], Y[:1], loss, epochs=500)
    assert not recwarn.list


def test_a_failed_save_leaves_the_earlier_file_whole(lesson, tmp_path, monkeypatch):
    path = lesson.save(tmp_path / "lesson.html")

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        type(lesson)("other").save(path)
    assert path.read_text("utf-8") == lesson.html


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"Y": None}, "Y is missing"),
        ({"Y": Y[:3]}, "6 rows"),
        ({"loss": "hubber"}, "Did you mean 'huber'"),
        ({"loss": "tao"}, "scale="),
        ({"loss": "huber", "losses": ["lmls"]}, "not both"),
        ({"losses": []}, "1 to 8 losses"),
        ({"epochs": -1}, "epochs"),
        ({"examples": [6]}, "from 0 to 5"),
        ({"notation": "ng"}, "Unknown notation"),
        ({"net": nn.MLP([2] * 13 + [1])}, "at most 12 layers"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        nn.lesson(**{"net": start(), "X": X, "Y": Y, **arguments})
