import pytest

from stoker.secrecy import without_credentials


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        (
            "sbatch --export=ALL,AWS_SECRET_ACCESS_KEY=a/b+c=,N=1 x",
            "sbatch --export=ALL,AWS_SECRET_ACCESS_KEY=...,N=1 x",
        ),
        ("sbatch --wrap export PASSWORD='a b'; run", "sbatch --wrap export PASSWORD=...; run"),
        ("srun login --token hf_0123456789", "srun login --token $HF_TOKEN"),
        ("srun env MAX_TOKENS=9 A_KEY=$B tokenizer=gpt2 1", "srun env MAX_TOKENS=9 A_KEY=$B tokenizer=gpt2 1"),
    ],
)
def test_credentials_are_hidden_and_the_rest_is_not(line, kept):
    assert without_credentials(line, {"HF_TOKEN": "hf_0123456789", "USE_TOKEN": "1"}) == kept
