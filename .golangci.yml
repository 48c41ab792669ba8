version: "2"
linters:
  default: standard
formatters:
  enable: [gofmt]
run:
  timeout: 15m
