version: "2"

run:
  timeout: 15m
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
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
    # The layers, top first: test, tool, package ccl, comm, executor, config, engine, launch, control, trace, rules,
    # kernel, call, hal. Each rule keeps one layer from those below it. Tests may import anything.
    depguard:
      rules:
        below-test:
          files: ["${config-path}/internal/{tool,comm,executor,config,engine,launch,control,trace,rules,kernel,call}/**", "${config-path}/*.go", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/test]
        below-tool:
          files: ["${config-path}/internal/{comm,executor,config,engine,launch,control,trace,rules,kernel,call}/**", "${config-path}/*.go", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/tool]
        below-ccl:
          files: ["${config-path}/internal/{comm,executor,config,engine,launch,control,trace,rules,kernel,call}/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl$, pkg: github.com/ccl/ccl/backends]
        below-comm:
          files: ["${config-path}/internal/{executor,config,engine,launch,control,trace,rules,kernel,call}/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/comm]
        below-executor:
          files: ["${config-path}/internal/{config,engine,launch,control,trace,rules,kernel,call}/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/executor]
        below-config:
          files: ["${config-path}/internal/{engine,launch,control,trace,rules,kernel,call}/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/config]
        below-engine:
          files: ["${config-path}/internal/{launch,control,trace,rules,kernel,call}/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/engine]
        below-launch:
          files: ["${config-path}/internal/{control,trace,rules,kernel,call}/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/launch]
        below-control:
          files: ["${config-path}/internal/{trace,rules,kernel,call}/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/control]
        below-trace:
          files: ["${config-path}/internal/{rules,kernel,call}/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/trace]
        below-rules:
          files: ["${config-path}/internal/{kernel,call}/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/rules]
        below-kernel:
          files: ["${config-path}/internal/call/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal/kernel]
        hal:
          files: ["${config-path}/hal/*.go", "!$test"]
          deny: [pkg: github.com/ccl/ccl]
        public-api-only:
          files: ["${config-path}/{ddp,elastic,host,serve,cclprom,examples}/**", "!$test"]
          deny: [pkg: github.com/ccl/ccl/internal]
        caps:
          files: ["${config-path}/caps/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/ccl/ccl/internal/rules/matrix
          deny: [pkg: github.com/ccl/ccl/internal]
        ccltest:
          files: ["${config-path}/ccltest/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/ccl/ccl/internal/config$
          deny: [pkg: github.com/ccl/ccl/internal]
        haltest:
          files: ["${config-path}/hal/haltest/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/ccl/ccl/internal/config
            - github.com/ccl/ccl/internal/tool/verify
          deny: [pkg: github.com/ccl/ccl/internal]
        backends: # standin is the tests' helper
          files: ["${config-path}/backends/**", "!**/backends/internal/standin/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/ccl/ccl/internal/call
            - github.com/ccl/ccl/internal/kernel
            - github.com/ccl/ccl/internal/launch/ranktable
            - github.com/ccl/ccl/internal/launch/topo
            - github.com/ccl/ccl/internal/rules/matrix
          deny: [pkg: github.com/ccl/ccl/internal, pkg: github.com/ccl/ccl$]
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
