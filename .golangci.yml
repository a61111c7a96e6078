version: "2"

run:
  timeout: 15m
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - misspell
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
      allow-unused: true # a directive may be needed under only some build tags
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB,*rapid.T"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disable-stuttering-check]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration
    testifylint:
      disable:
        - float-compare # most results here are exact to the bit
        - require-error # ranks are goroutines, where only assert may be used
  exclusions:
    generated: strict
    rules:
      # Nothing useful can be done when these fail. Check Close by hand where it flushes written data.
      - linters: [errcheck]
        text: 'Error return value of .(.*\.Close|fmt\.Fprint.*|os\.Remove(All)?). is not checked'
      # gocritic sees cgo's generated code, which compares a value with itself.
      - linters: [gocritic]
        text: dupSubExpr
        source: '\bC\.'

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
