# MaxText's choice for long documents: one document to a row, padded on the right.
name: maxtext-chunk

sources:
  - name: text
    path: data/

tokenize:
  tokenizer: google-t5/t5-small   # pads with id 0, as MaxText does
  # eos: none                     # to add no EOS

pack:
  length: 2048
  # chunk cuts a long document into consecutive rows, and keeps every token.
  # truncate keeps its first `length` tokens, so a document that is cut loses its EOS.
  mode: chunk

output:
  columns: [position_ids, segment_ids]

checks:
  max_padding_share: 1.0      # a row per document pads heavily, by design
