# A table of your own: dataset=file dataset.source=PATH dataset.target=COLUMN
defaults:
  - base
  - _self_

target: ???
