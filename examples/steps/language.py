"""A step that identifies each record's language. It needs `pip install py3langid`."""

from py3langid.langid import MODEL_FILE, LanguageIdentifier


class Identify:
    """The model is loaded once in each worker."""

    def __init__(self, characters: int = 2000) -> None:
        self.model = LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
        self.characters = characters

    def __call__(self, record: dict) -> dict:
        language, score = self.model.classify((record["text"] or "")[: self.characters])
        return {"language": language, "language_score": score}
