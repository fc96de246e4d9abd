import re

import pytest

from thawline.assets.metadata import as_markdown_text
from thawline.assets.project.loading import load_project
from thawline.pipelines.locate import BUILT_IN
from thawline.warehouse.errors import UserError

MINIMAL = "name: shop\ninteractions: {path: log.csv, user: u, item: i}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, *overrides, models=()):
        (tmp_path / "project.yaml").write_text(text)
        return load_project(tmp_path / "project.yaml", overrides, models)

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "shedule: {}", "`shedule` is not a setting. Did you mean 'schedule'?"),
        (MINIMAL.replace("user:", "usr:"), "`interactions.usr` is not a setting. Did you mean 'user'?"),
        (MINIMAL + "items: {path: i.csv, id: i, atributes: [a]}", "Did you mean 'attributes'?"),
        (MINIMAL + "models: {kper: {epoch: 3}}", "`models.kper.epoch` is not a setting. Did you mean 'epochs'?"),
        (MINIMAL + "models: {kper: {epochs: 0}}", "`models.kper.epochs`: it should be greater than 0"),
        (MINIMAL + "models: {agnn: {averaging: 2}}", "`models.agnn.averaging`: it should be less than or equal to 1"),
        (MINIMAL + "models: {ease: {penalty: -1}}", "`models.ease.penalty`: it should be greater than 0"),
        (MINIMAL + "gate: {margin: .inf}", "`gate.margin`"),
        (MINIMAL + "models: {kpr: {}}", "Did you mean 'kper'?"),
        (MINIMAL + "models: {ridge: {}}", "'ridge' is not for task: ranking. Choose from: "),
        (MINIMAL + "linking: {names: false}", "set wikidata"),
        (MINIMAL + "linking: {}", "need items.text"),
        (MINIMAL + "task: rating", "needs interactions.rating"),
        (MINIMAL + "split: {kind: random}", "`split.kind`"),
        (MINIMAL + "schedule: {cron: nightly}", "not a cron line"),
        (MINIMAL + "schedule: {timezone: Berlin}", "not a time zone"),
        (MINIMAL + "name: other", "'name' is given twice"),
        ("name: shop", "`interactions`: it is required"),
        (MINIMAL.replace("shop", "../x"), "`name` must be"),
        (MINIMAL + "keep: !!python/object/apply:os.getcwd []", "line 3: YAML tags"),
        (MINIMAL + "a: &a [x, x]\nb: [*a, *a]", "line 4: YAML tags, aliases"),
        (MINIMAL + "a: " + "[" * 5000, "deep nesting"),
        ("- a list", "not a project file"),
    ],
)
def test_a_mistake_gets_one_message_that_names_it(load, text, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(text)


def test_column_names_stay_text(load):
    log = load("name: 007\ninteractions: {path: log.csv, user: no, item: 1.10}").schema.interactions
    assert (log.user, log.item) == ("no", "1.10")


def test_set_changes_one_model_without_dropping_the_others(load):
    project = load(MINIMAL, "models.kper.epochs=3", "split.ratios=[8, 0, 2]")
    assert list(project.models) == ["popularity", "ease", "kper", "agnn", "sasrec", "blend"]
    assert (project.models["kper"].epochs, project.settings.split.ratios) == (3, (8, 0, 2))


def test_chosen_models_come_with_the_floor_and_with_what_they_build_on(load):
    assert list(load(MINIMAL, models=["kper"]).models) == ["popularity", "kper"]
    assert list(load(MINIMAL + "models: {blend: {without: [agnn, sasrec]}}").models) == [
        "popularity",
        "ease",
        "kper",
        "blend",
    ]


def test_a_path_on_the_command_line_counts_from_the_working_folder(load, tmp_path):
    assert load(MINIMAL, "interactions.path=new/log.csv").schema.interactions.path == str(tmp_path / "new/log.csv")


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in_projects_are_valid(name):
    assert load_project(BUILT_IN[name]).name == name


def test_users_text_stays_text_in_markdown():
    from markdown_it import MarkdownIt

    page = MarkdownIt().render(as_markdown_text("<script>x</script> ![i](http://a.example) **b** | c\n# d"))
    assert page == "<p>&lt;script&gt;x&lt;/script&gt; ![i](http://a.example) **b** | c # d</p>\n"
