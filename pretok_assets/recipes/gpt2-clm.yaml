# The usual Hugging Face causal-LM preprocessing script, for GPT-2.
#
#   pretok build recipe.yaml
#   pretok export recipe.yaml --format datasets --to clm     # opens with load_from_disk
name: gpt2-clm
seed: 42

sources:
  - name: text
    path: data/               # a save_to_disk folder, or hf://datasets/owner/name
    # split: train            # if it has several

tokenize:
  tokenizer: tokenizer/       # a local GPT-2 tokenizer; openai-community/gpt2 works too
  special_tokens_in_text: token
  min_tokens: 21              # drops documents of 20 tokens or fewer, EOS counted

pack:
  length: 1024
  mode: concat

split:
  test_fraction: 0.05
  by: row                     # as train_test_split does; `document` keeps each text on one side

output:
  columns: [attention_mask, labels]
