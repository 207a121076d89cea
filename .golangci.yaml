version: "2"

run:
  build-tags: [e2e, bench]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - godox
    - misspell # with no locale, British spelling passes
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      rules:
        webhook:
          files:
            - "${base-path}/webhook/**"
            - "${base-path}/internal/{bypass,coverage,inventory,paging,podpatch,report,verdict,webhookconfig}/**"
          deny:
            - {pkg: github.com/imagevault/imagevault/exporter, desc: the pod side and the store side meet only in the API objects}
            - {pkg: github.com/imagevault/imagevault/internal/task, desc: the pod side and the store side meet only in the API objects}
        admission:
          files: ["${base-path}/webhook/internal/admission/**"]
          deny:
            - {pkg: k8s.io/client-go, desc: &noclient "admission answers from the inventory, and has no client"}
            - {pkg: sigs.k8s.io/controller-runtime, desc: *noclient}
            - {pkg: github.com/imagevault/imagevault/internal/bypass, desc: *noclient}
            - {pkg: github.com/imagevault/imagevault/internal/kube, desc: *noclient}
            - {pkg: github.com/imagevault/imagevault/webhook, desc: *noclient}
        exporter:
          files: ["${base-path}/exporter/**", "${base-path}/internal/{task,jobs,queue,credentials,storestate}/**"]
          deny:
            - {pkg: github.com/imagevault/imagevault/webhook, desc: the pod side and the store side meet only in the API objects}
        bytes:
          files:
            - "${base-path}/internal/**"
            - "!${base-path}/internal/{task,jobs,queue,credentials,storestate}/**"
            - "!${base-path}/internal/{bypass,coverage,inventory,paging,podpatch,report,verdict,webhookconfig}/**"
            - "!${base-path}/internal/{ensure,imagestate,policy,keyring,kube,kubetest,scan,workload}/**"
          deny:
            - {pkg: k8s.io/api, desc: &standalone "code that moves bytes runs in Jobs and on the command line, with no cluster"}
            - {pkg: k8s.io/client-go, desc: *standalone}
            - {pkg: sigs.k8s.io/controller-runtime, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/api, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/certs, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/exporter, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/webhook, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/imagestate, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/task, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/keyring, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/kube, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/policy, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/bypass, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/coverage, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/inventory, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/paging, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/podpatch, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/verdict, desc: *standalone}
            - {pkg: github.com/imagevault/imagevault/internal/webhookconfig, desc: *standalone}
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Closing a reader cannot lose data. A writer's Close is called, and checked, outside a defer.
      - {linters: [errcheck], source: '^\s*defer .*\.Close\(\)'}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/imagevault/imagevault]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
