"""Ratings as a table, and their replay."""

import math

import pandas as pd
import pytest

import dmas
from dmas.errors import InputError

CLEAN = "rater,subject,stars,time\nann,s,5,0\nann,t,1,10\nbob,s,4,86400\nbob,t,2,86500\nbob,u,3,86600\n"


def replayed(tmp_path, text, **options):
    (path := tmp_path / "ratings.csv").write_bytes(text.encode())
    return dmas.replay(path, dmas.trust.Beta(math.inf), **options)


async def test_a_world_and_its_deployment_give_the_same_table(world, alice, shout):
    assert (await dmas.ratings(world)).empty
    for stars in (5, 2):
        await world.chain.skip(86_400)
        await alice.rate(await alice.ask(shout, "hi"), stars)
    table = await dmas.ratings(world)
    facts = table[["rater", "subject", "stars", "rater_name", "subject_name"]].to_numpy().tolist()
    assert facts == [[alice.did, shout.did, stars, "alice", "shout"] for stars in (5, 2)]
    assert table["time"].diff()[1] == pytest.approx(86_400, abs=300)
    await world.close()
    pd.testing.assert_frame_equal(await dmas.ratings(world.deployment, world.chain.node), table)
    assert dmas.replay(table, "own").scores["score"].tolist() == pytest.approx([1 / 2, 2 / 3])


def test_a_day_is_scored_from_the_days_before_and_ties_count_half(tmp_path):
    found = replayed(tmp_path, CLEAN)
    assert found.scores["score"].tolist() == pytest.approx([1 / 2, 1 / 2, 2 / 3, 1 / 3, 1 / 2])
    assert found == {"auc": 3.5 / 4, "good": 2, "bad": 2}


async def test_a_markets_ratings_tell_a_model_that_learns_from_one_that_cannot():
    bought = (await dmas.market("random", buyers=30, topics=4, rounds=15)).purchases
    table, columns = bought.assign(time=bought["round"] * 86_400), {"rater": "buyer", "subject": "seller"}
    shuffled = table.assign(stars=table["stars"].sample(frac=1, random_state=0).to_numpy())
    assert dmas.replay(table, "beta", columns=columns)["auc"] > 0.85
    assert dmas.replay(shuffled, "beta", columns=columns)["auc"] == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "Our ratings\n\n" + CLEAN.replace(",", ";").replace("86500", "86500,0").title().replace("Ann", "ann"),
        CLEAN.replace(",0\n", ",1970/01/01\n").replace("86400", "1970-01-02T01:00+01:00"),
        "\n".join([CLEAN.splitlines()[0], *CLEAN.splitlines()[:0:-1]]),
    ],
    ids=["windows", "spreadsheet", "dates", "newest first"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, text):
    numbers = ["stars", "time", "score"]
    assert replayed(tmp_path, text).scores[numbers].equals(replayed(tmp_path, CLEAN).scores[numbers])


def test_other_headings_and_another_scale(tmp_path):
    text = "From,To,Vote,When\na,s,-1,0\nb,s,-1,60\nb,t,+1,61\n"
    columns = {"rater": "From", "subject": "To", "stars": "Vote", "time": "When"}
    found = replayed(tmp_path, text, columns=columns, stars=lambda vote: 3 + 2 * vote, step=60)
    assert found.scores["stars"].tolist() == [1, 1, 5] and found["auc"] == 0.75


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN.replace("t,2", "t,-7"), {}, "row 5, column 'stars'.*pass a function"),
        (CLEAN.replace("ann,t", ",t"), {}, "row 3, column 'rater': the cell is empty"),
        (CLEAN.replace("86400", "01/02/2024"), {}, "row 4, column 'time'.*year first"),
        (CLEAN.replace("86400", "1.7E+09"), {}, "write all its digits"),
        (CLEAN.replace("86400", "1700000000000"), {}, "milliseconds"),
        (CLEAN.partition("\n")[2], {}, "the header needs"),
        (CLEAN, {"step": 10**6}, "shorter step"),
        (CLEAN, {"step": 0}, "above 0"),
        (CLEAN, {"columns": {"seller": "subject"}}, "columns maps"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, options, message):
    with pytest.raises(InputError, match=message):
        replayed(tmp_path, text, **options)
