import agreement
import numpy as np
import pytest
import tiny
import torch

import stethos

ROWS = agreement.rows(24)


def restored(result):
    return np.array([cell.restored.value for cell in result.cells]).reshape(len(result.layers), -1)


def test_the_map_equals_a_hook_and_a_pass_for_each_cell(tmp_path):
    model = agreement.model()
    network, blocks = model.network, model.network.transformer.h
    tokens = {
        key: torch.tensor(model.tokenizer([row[key] for row in ROWS])["input_ids"])
        for key in ("text", "corrupt", "correct", "wrong")
    }
    clean, corrupt = (torch.nn.functional.pad(tokens[key], (1, 0)) for key in ("text", "corrupt"))
    states = torch.stack([tiny.plain_states(network, row.tolist()) for row in clean], 1)

    @torch.no_grad()
    def odds(ids):
        logits = network(ids).logits[:, -1]
        return float(
            (logits.gather(1, tokens["correct"]) - logits.gather(1, tokens["wrong"])).mean()
        )

    def patched(layer, position):
        def put(_, __, output):
            output[:, position] = states[layer, :, position]

        with (blocks[layer - 1] if layer else network.transformer.drop).register_forward_hook(put):
            return (odds(corrupt) - low) / (high - low)

    low, high = odds(corrupt), odds(clean)
    result = stethos.patch(model, ROWS, out=tmp_path)
    expected = [[patched(layer, position) for position in range(-4, 0)] for layer in range(4)]
    np.testing.assert_allclose(restored(result), expected, atol=1e-4)
    assert result.verdict.code == "localised"
    assert stethos.load_result(tmp_path).to_dict() == result.to_dict()


def test_parts_serve_prompts_of_unequal_length():
    rows = [row | {"corrupt": row["corrupt"].replace("the", "the very")} for row in ROWS[:4]]
    result = stethos.patch(agreement.model(), rows + ROWS[4:])
    assert result.positions == ["changed tokens", "next token", "further tokens", "last token"]
    assert restored(result)[-1] == pytest.approx([0, 0, 0, 1], abs=1e-4)
    assert "matched from the end: 4" in result.notes[-1]


def test_continuations_unrelated_to_the_change_are_no_finding():
    def verdict(seed):
        rows = agreement.rows(30, seed)
        swap = [{"correct": r["wrong"], "wrong": r["correct"]} if r["noise"] else {} for r in rows]
        return stethos.patch(agreement.model(), [*map(dict.__or__, rows, swap)], layers=[2]).verdict

    assert sum(verdict(seed).code != "no_behaviour" for seed in range(20)) <= 1


def test_one_pair_gives_a_map_and_no_claim():
    result = stethos.patch(agreement.model(), ROWS[:1])
    assert result.verdict.code == "inconclusive"
    assert restored(result)[0, 0] == pytest.approx(1, abs=1e-4)


def test_equal_prompts_are_refused_by_row():
    rows = [ROWS[0], ROWS[1] | {"corrupt": ROWS[1]["text"]}]
    with pytest.raises(stethos.InputError, match="row 2"):
        stethos.patch(agreement.model(), rows)
