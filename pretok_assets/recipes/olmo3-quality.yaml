# OLMo 3's quality curve. See docs/reference/shipped-recipes.md.
#
# Each topic's documents are ranked by quality, in tokens. The lowest 40% are dropped, and the rest
# are repeated along a rising curve, up to 7 times.
name: olmo3-quality

sources:
  - name: web
    path: data/documents
    # These files mirror data/documents, and each of their records is like one of these:
    #   {"id": "a1", "attributes": {"quality": 0.93}}
    #   {"id": "a1", "attributes": {"topic": "science"}}
    attributes: [data/attributes/quality, data/attributes/topic]
    # The curve is C * x^p * exp(lambda * x), where x is the percentile above the cut. Here p and
    # lambda are 2, and C makes it end at 7. It gives about as many tokens as the source has.
    repeat: |-
      if(percentile(attributes.quality, attributes.topic) < 0.4, 0,
         7 * pow((percentile(attributes.quality, attributes.topic) - 0.4) / 0.6, 2)
           * exp(2 * (percentile(attributes.quality, attributes.topic) - 1)))

sample:
  dedup: true                 # the percentiles are of what is left

tokenize:
  tokenizer: allenai/dolma2-tokenizer

pack:
  length: 8192
