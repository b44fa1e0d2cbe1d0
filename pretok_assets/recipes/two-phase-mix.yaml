# 10B tokens in two phases, with a validation set for each source. See docs/reference/mixing.md.
#
#   pretok plan recipe.yaml     gives each source's tokens available, tokens needed and epochs
#
# A variant shares this recipe's work, and needs only a few lines in a file beside it:
#
#   extends: recipe.yaml
#   name: two-phase-mix-4k
#   pack: {length: 4097}
name: two-phase-mix

sources:
  - name: web
    path: data/web
    file_fraction: 0.1        # far larger than the mix needs, so read a tenth of its files
  - name: code
    path: data/code
  - name: wiki
    path: data/wiki
    max_epochs: 2             # refuse a mix that needs more passes; the default is 4
  - name: held_out
    path: data/held-out.jsonl
    role: validation          # all of it becomes the split validation_held_out

sample:
  dedup: true                 # the shares hold after duplicates are dropped

tokenize:
  tokenizer: openai-community/gpt2

# Weights are shares of tokens. Each phase takes text that the phases before it have not seen.
# Editing or adding a later phase leaves every row of the earlier ones as it was.
mix:
  - name: main
    tokens: 9B
    weights: {web: 70, code: 20, wiki: 10}
  - name: anneal
    tokens: 1B
    weights: {web: 30, code: 50, wiki: 20}

pack:
  length: 2049

split:
  validation_documents: 1000  # validation_web, validation_code and validation_wiki
