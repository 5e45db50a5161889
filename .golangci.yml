version: "2"
run:
  timeout: 20m
  build-tags: [conformance, upgrade]
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, forbidigo, misspell, nolintlint, unconvert, usestdlibvars, wastedassign]
  settings:
    # The layers of docs/architecture.md.
    depguard:
      rules:
        layer-0:
          list-mode: lax
          files: ["**/internal/apis/**", "**/internal/cloudprovider/**", "**/internal/digest/**", "**/internal/reconcile/**", "!$test"]
          allow:
            - github.com/gpuclaim/gpuclaim/internal/apis
            - github.com/gpuclaim/gpuclaim/internal/cloudprovider
            - github.com/gpuclaim/gpuclaim/internal/digest
            - github.com/gpuclaim/gpuclaim/internal/reconcile$
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/internal/, desc: "layer 0 imports only lower layers and the listed siblings; see docs/architecture.md"}
            - {pkg: context, desc: "a pure package makes no call"}
            - {pkg: k8s.io/utils/clock, desc: "time is a parameter"}
        parallel:
          list-mode: lax
          files: ["**/internal/parallel/**", "!$test"]
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/internal/, desc: "layer 0 imports only lower layers and the listed siblings; see docs/architecture.md"}
        layer-1:
          list-mode: lax
          files: ["**/internal/launchtemplate/**", "**/internal/policy/**", "**/internal/provisioning/**", "**/internal/scheduling/**", "!$test"]
          allow:
            - github.com/gpuclaim/gpuclaim/internal/provisioning
            - github.com/gpuclaim/gpuclaim/internal/apis
            - github.com/gpuclaim/gpuclaim/internal/cloudprovider
            - github.com/gpuclaim/gpuclaim/internal/digest
            - github.com/gpuclaim/gpuclaim/internal/reconcile$
            - github.com/gpuclaim/gpuclaim/internal/launchtemplate
            - github.com/gpuclaim/gpuclaim/internal/policy
            - github.com/gpuclaim/gpuclaim/internal/scheduling
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/internal/, desc: "layer 1 imports only lower layers and the listed siblings; see docs/architecture.md"}
            - {pkg: context, desc: "a pure package makes no call"}
            - {pkg: k8s.io/utils/clock, desc: "time is a parameter"}
        layer-2:
          list-mode: lax
          files: ["**/internal/clients/**", "**/internal/events/**", "**/internal/metrics/**", "!$test"]
          allow:
            - github.com/gpuclaim/gpuclaim/internal/apis
            - github.com/gpuclaim/gpuclaim/internal/cloudprovider
            - github.com/gpuclaim/gpuclaim/internal/digest
            - github.com/gpuclaim/gpuclaim/internal/reconcile$
            - github.com/gpuclaim/gpuclaim/internal/parallel
            - github.com/gpuclaim/gpuclaim/internal/clients
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/internal/, desc: "layer 2 imports only lower layers and the listed siblings; see docs/architecture.md"}
        layer-3:
          list-mode: lax
          files: ["**/internal/state/**", "**/internal/store/**", "!$test"]
          allow:
            - github.com/gpuclaim/gpuclaim/internal/apis
            - github.com/gpuclaim/gpuclaim/internal/cloudprovider
            - github.com/gpuclaim/gpuclaim/internal/digest
            - github.com/gpuclaim/gpuclaim/internal/reconcile$
            - github.com/gpuclaim/gpuclaim/internal/launchtemplate
            - github.com/gpuclaim/gpuclaim/internal/policy
            - github.com/gpuclaim/gpuclaim/internal/scheduling
            - github.com/gpuclaim/gpuclaim/internal/parallel
            - github.com/gpuclaim/gpuclaim/internal/clients/kubeclient
            - github.com/gpuclaim/gpuclaim/internal/events
            - github.com/gpuclaim/gpuclaim/internal/store
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/internal/, desc: "layer 3 imports only lower layers and the listed siblings; see docs/architecture.md"}
        prices:
          list-mode: lax
          files: ["**/internal/prices/**", "!$test"]
          allow:
            - github.com/gpuclaim/gpuclaim/internal/cloudprovider
            - github.com/gpuclaim/gpuclaim/internal/reconcile$
            - github.com/gpuclaim/gpuclaim/internal/parallel
            - github.com/gpuclaim/gpuclaim/internal/provisioning/pricing
            - github.com/gpuclaim/gpuclaim/internal/clients/kubeclient
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/internal/, desc: "layer 3 imports only lower layers and the listed siblings; see docs/architecture.md"}
        layer-4:
          list-mode: lax
          files: ["**/internal/launch/**", "**/internal/limits/**", "**/internal/link/**", "**/internal/ownership/**", "**/internal/termination/**", "!$test"]
          allow:
            - github.com/gpuclaim/gpuclaim/internal/apis
            - github.com/gpuclaim/gpuclaim/internal/cloudprovider
            - github.com/gpuclaim/gpuclaim/internal/digest
            - github.com/gpuclaim/gpuclaim/internal/reconcile$
            - github.com/gpuclaim/gpuclaim/internal/launchtemplate
            - github.com/gpuclaim/gpuclaim/internal/policy
            - github.com/gpuclaim/gpuclaim/internal/scheduling
            - github.com/gpuclaim/gpuclaim/internal/parallel
            - github.com/gpuclaim/gpuclaim/internal/clients/kubeclient
            - github.com/gpuclaim/gpuclaim/internal/events
            - github.com/gpuclaim/gpuclaim/internal/state
            - github.com/gpuclaim/gpuclaim/internal/store
            - github.com/gpuclaim/gpuclaim/internal/launch$
            - github.com/gpuclaim/gpuclaim/internal/limits
            - github.com/gpuclaim/gpuclaim/internal/ownership
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/internal/, desc: "layer 4 imports only lower layers and the listed siblings; see docs/architecture.md"}
        layer-5:
          list-mode: lax
          files: ["**/internal/controllers/**", "!$test"]
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/internal/controllers, desc: "a controller returns requests, and never calls another"}
            - {pkg: github.com/gpuclaim/gpuclaim/internal/handlers, desc: "layer 5 imports only lower layers"}
            - {pkg: github.com/gpuclaim/gpuclaim/internal/clients/awsclient, desc: "declare an interface for the calls that the controller makes"}
            - {pkg: github.com/gpuclaim/gpuclaim/internal/clients/queue, desc: "only handlers enqueue"}
        layer-6:
          list-mode: lax
          files: ["**/internal/handlers/**", "!$test"]
          allow:
            - github.com/gpuclaim/gpuclaim/internal/handlers/operator
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/internal/handlers, desc: "handlers share only handlers/operator"}
        light-functions:
          list-mode: lax
          files: ["**/internal/handlers/admit/**", "**/internal/handlers/forward/**", "**/internal/clients/lambdaenv/**", "**/internal/clients/queue/**", "**/internal/clients/eventbus/**", "!$test"]
          allow:
            - github.com/gpuclaim/gpuclaim/internal/apis
            - github.com/gpuclaim/gpuclaim/internal/cloudprovider
            - github.com/gpuclaim/gpuclaim/internal/digest
            - github.com/gpuclaim/gpuclaim/internal/reconcile$
            - github.com/gpuclaim/gpuclaim/internal/parallel
            - github.com/gpuclaim/gpuclaim/internal/clients/eventbus
            - github.com/gpuclaim/gpuclaim/internal/clients/lambdaenv
            - github.com/gpuclaim/gpuclaim/internal/clients/queue
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/internal/, desc: "admit and forward link neither EC2 nor client-go"}
            - {pkg: k8s.io/client-go, desc: "admit and forward link neither EC2 nor client-go"}
            - {pkg: github.com/aws/aws-sdk-go-v2/service/ec2, desc: "admit and forward link neither EC2 nor client-go"}
        sdks:
          list-mode: lax
          files: ["**/internal/**", "!**/internal/clients/**", "!**/internal/handlers/**", "!$test"]
          deny:
            - {pkg: github.com/aws/aws-sdk-go-v2, desc: "only clients and handlers import an SDK"}
            - {pkg: k8s.io/client-go, desc: "only clients and handlers import an SDK"}
        slim-types:
          list-mode: lax
          files: ["**/internal/**", "**/functions/**", "!**/provisioning/**", "!**/provision/**", "!$test"]
          deny:
            - {pkg: k8s.io/api/, desc: "use the slim types in internal/apis, which keep cold starts short"}
        functions:
          list-mode: lax
          files: ["**/internal/**", "**/functions/**", "!$test"]
          deny:
            - {pkg: sigs.k8s.io/controller-runtime, desc: "it would slow every cold start"}
            - {pkg: sigs.k8s.io/karpenter, desc: "it would slow every cold start"}
            - {pkg: github.com/gpuclaim/gpuclaim/infra, desc: "infra imports internal, never the reverse"}
        product:
          list-mode: lax
          files: ["**/internal/**", "**/functions/**", "**/infra/**", "!$test"]
          deny:
            - {pkg: github.com/gpuclaim/gpuclaim/test, desc: "only tests import test packages"}
    # Each call that creates or destroys capacity has one caller, which the exclusions name.
    forbidigo:
      analyze-types: true
      forbid:
        - {pattern: '\.CreateFleet$', msg: only package launch calls CreateFleet}
        - {pattern: '^(awsclient\.Client|ec2\.Client|\w+\.Instance\w+)\.TerminateInstances$', msg: only package termination calls TerminateInstances}
        - {pattern: '^kubeclient\.Resource(\[.*\])?\.Delete$', msg: only Terminator.DisruptNodeClaim deletes a NodeClaim}
  exclusions:
    rules:
      - {linters: [forbidigo], path: '^(test|infra|internal/clients)/|_test\.go$'}
      - {linters: [forbidigo], path: ^internal/launch/, text: CreateFleet}
      - {linters: [forbidigo], path: ^internal/termination/, text: TerminateInstances|Delete}
      - {linters: [forbidigo], source: '(LaunchRecords|FleetRequests|InstanceLocks)\.Delete'}
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
