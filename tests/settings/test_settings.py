import pytest

from dialwatch.errors import UserError
from dialwatch.settings import load_settings


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8", **flags):
        (tmp_path / "dialwatch.toml").write_text(text, encoding)
        return load_settings(tmp_path / "dialwatch.toml", **flags)

    return load


def test_flags_beat_variables_which_beat_the_file(load, monkeypatch):
    for name, value in {"WINDOW": "2d", "SEED": "2", "TOPICS__CALLS": "cdr", "KAFKA__SASL_PASSWORD": "007"}.items():
        monkeypatch.setenv(f"DIALWATCH_{name}", value)
    monkeypatch.setenv("DIALWATCH_MAP", "subscriber=a.b")
    text = 'window="1d"\nseed=1\nbudget=1\n[topics]\nlabels="l"\n[kafka]\nsasl.username="u"\n"enable.x"=true'
    settings = load(text, "utf-8-sig", seed=3)
    assert (settings.budget, settings.window, settings.seed, settings.map) == (1, "2d", 3, {"subscriber": "a.b"})
    assert (settings.topics.calls, settings.topics.labels) == ("cdr", "l")
    assert settings.kafka == {"sasl.username": "u", "sasl.password": "007", "enable.x": "true"}
    assert "sasl" not in repr(settings)


@pytest.mark.parametrize("secret", ["12e34", "1.50", "null", "true", '"quoted"', "[1]"])
def test_a_secret_that_looks_like_json_stays_as_it_is(load, monkeypatch, secret):
    monkeypatch.setenv("DIALWATCH_KAFKA__SASL_PASSWORD", secret)
    monkeypatch.setenv("DIALWATCH_SCHEMA_REGISTRY__BEARER_AUTH_TOKEN", secret)
    settings = load("")
    assert settings.kafka == {"sasl.password": secret}
    assert list(settings.schema_registry.values()) == [secret]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('windw = "1d"', r"windw \(did you mean window"),
        ('[topics]\ncals = "x"', "topics.cals"),
        ('window = "30m"', "window"),
        ("window = 14", "window"),
        ('window = "14"', "window"),
        ('channels = ["minuet"]', "minuet"),
        ("close_threshold = 0.7", "threshold"),
        ('timezone = "Mars/Olympus"', "Mars"),
        ('format = "nokia"', "nokia"),
        ('http = "9464"', "http"),
        ('[topics]\nalerts = "calls"', "topics"),
        ('[prefix_lists]\nrisky = ["+4x"]', "4x"),
        ("budget = -1", "budget"),
        ("window =", "TOML"),
    ],
)
def test_a_wrong_setting_is_named(load, text, named):
    with pytest.raises(UserError, match=named):
        load(text)


def test_a_mistyped_variable_is_named(monkeypatch):
    monkeypatch.setenv("DIALWATCH_BROKER", "x")
    with pytest.raises(UserError, match=r"DIALWATCH_BROKER .*brokers"):
        load_settings()


def test_a_model_file_brings_its_shape_and_refuses_another(load, files):
    assert load(f'model = "{files / "model"}"\ntimezone = "Asia/Tokyo"').first_model().shape.timezone == "Asia/Tokyo"
    with pytest.raises(UserError, match="20160 and is now 1440"):
        load('window = "1d"', model=files / "model").first_model()


def test_a_name_may_be_in_any_case_and_a_flag_still_wins(tmp_path):
    (tmp_path / "c.toml").write_text('Window = "2d"\nGROUP = "a"')
    settings = load_settings(tmp_path / "c.toml", group="b")
    assert (settings.window, settings.group) == ("2d", "b")
