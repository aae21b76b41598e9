"""Finding a model's files, without importing torch."""

import json
from dataclasses import dataclass
from pathlib import Path

from stethos.errors import InputError
from stethos.store.keys import digest, file_stamps

_CONFIGS = ("config.json", "adapter_config.json")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    commit: str | None  # for a model from the hub
    base: "Checkpoint | None"  # for a PEFT adapter

    @property
    def stamp(self) -> str:
        """Changes whenever the files may have."""
        files = [] if self.commit else file_stamps(self.folder.iterdir())
        return digest([self.commit, files, self.base and self.base.stamp])


def locate(name: str, revision: str | None = None) -> Checkpoint:
    """A folder, or a hub model pinned to one commit. Only its configuration is downloaded."""
    folder, commit = Path(name).expanduser(), None
    if folder.is_file():
        raise InputError(
            f"The model {name} is a file. Give the model (a hub name or a folder), then the data."
        )
    if not folder.is_dir():
        folder = _hub_folder(name, revision)
        commit = folder.name
    elif revision:
        raise InputError(f"--revision is for hub models, and {name} is a folder. Leave it out.")
    if (folder / "adapter_config.json").is_file():
        return Checkpoint(name, folder, commit, _base_of(folder))
    if not (folder / "config.json").is_file():
        raise InputError(
            f"The folder {name} has no config.json. Give one that save_pretrained wrote."
        )
    return Checkpoint(name, folder, commit, None)


def _base_of(adapter: Path) -> Checkpoint:
    try:
        config = json.loads((adapter / "adapter_config.json").read_bytes())
    except ValueError as error:
        raise InputError(f"The adapter_config.json in {adapter} is not JSON: {error}.") from None
    if not (base := config.get("base_model_name_or_path")):
        raise InputError(
            f"The adapter in {adapter} names no base model. "
            "Set base_model_name_or_path in its adapter_config.json."
        )
    return locate(base, config.get("revision"))


def _hub_folder(name: str, revision: str | None) -> Path:
    from huggingface_hub import errors, hf_hub_download

    cause = "it has no config.json"
    for file in _CONFIGS:
        try:
            return Path(hf_hub_download(name, file, revision=revision)).parent
        except errors.GatedRepoError:
            raise InputError(
                f"The model {name} is gated. Accept its terms on the hub, then `hf auth login`."
            ) from None
        except errors.RevisionNotFoundError:
            raise InputError(f"The model {name} has no revision {revision!r}.") from None
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.LocalEntryNotFoundError:
            cause = "the hub did not give it"
        except (errors.HfHubHTTPError, errors.HFValidationError):
            cause = "the hub does not know it"
            break
    at = f" at revision {revision}" if revision else ""
    raise InputError(
        f"No model {name!r}{at}: it is not a folder, and {cause}. Check the name (such as "
        "openai-community/gpt2), the connection and, for a private model, `hf auth login`."
    )
