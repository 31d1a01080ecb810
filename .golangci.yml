version: "2"
run:
  timeout: 15m
  build-tags: [cluster, grpcnotrace]
linters:
  default: standard
  enable:
    - bodyclose
    - containedctx
    - copyloopvar
    - errorlint
    - forcetypeassert
    - gocognit
    - gocritic
    - gosec
    - lll
    - misspell
    - nilerr
    - nilnil
    - noctx
    - nolintlint
    - revive
    - testifylint
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    gocognit:
      min-complexity: 30
    gocritic:
      enabled-checks: [initClause, ruleguard]
      settings:
        ruleguard:
          rules: ${base-path}/tools/lintrules/rules.go
          failOn: all
    gosec:
      # Reading the files and running the programs that a user or a test names is what these programs are for.
      excludes: [G204, G304]
    lll:
      line-length: 120
    nolintlint:
      require-explanation: true
      require-specific: true
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [echelon.dev/echelon]
