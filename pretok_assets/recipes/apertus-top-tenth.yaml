# Apertus's choice of multilingual text: the best tenth of each language, by a classifier's score.
# See docs/reference/shipped-recipes.md.
name: apertus-top-tenth

sources:
  - name: multilingual
    path: data/web            # each record has `text`, `language` and `quality_score`
    # Each language is ranked on its own, so none is crowded out by another's higher scores.
    # For the top third, write 0.67. That tokenizes nothing again.
    repeat: "if(percentile(quality_score, language) >= 0.9, 1, 0)"

tokenize:
  tokenizer: swiss-ai/Apertus-8B-2509

pack:
  length: 4097
