# Generated from the Rust types by `./dev manifests`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gatepolicies.toolgate.dev
spec:
  group: toolgate.dev
  names:
    categories:
    - toolgate
    kind: GatePolicy
    plural: gatepolicies
    shortNames:
    - gp
    singular: gatepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.upstream.protocol
      name: Protocol
      type: string
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.conditions[?(@.type=="Accepted")].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.url
      name: URL
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A GatePolicy puts one MCP server or HTTP API behind the gateway, and says which
          agents may call it and how.
        properties:
          spec:
            description: One upstream, who may call it, and how.
            properties:
              agents:
                description: Who may call the upstream. With none, nobody may.
                items:
                  description: "A caller: either a ServiceAccount, or a name with a key."
                  properties:
                    keySha256:
                      description: The SHA-256 of the agent's key, in hex, as `toolgate keygen` prints it.
                      type: string
                    name:
                      description: >-
                        What rules, reviews and the audit log call this agent. A key needs one; a
                        ServiceAccount goes by its own name without it.
                      type: string
                    serviceAccount:
                      description: >-
                        A ServiceAccount, as `name` in this namespace or `namespace/name`. The agent
                        presents a projected token for the audience `toolgate`.
                      type: string
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              approval:
                description: Deadlines and limits for held calls.
                properties:
                  maxGrant:
                    description: >-
                      The longest standing grant that a reviewer may give. Without it, they may give
                      none.
                    type: string
                  maxPending:
                    description: >-
                      How many undecided requests one agent may have under this policy. The default
                      is 20.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  slack:
                    description: >-
                      A Slack channel in which held calls can also be decided. Without it, nothing is
                      posted.
                    properties:
                      approvers:
                        additionalProperties:
                          items:
                            type: string
                          type: array
                        description: >-
                          For each `reviewers` group, or `default`, the ids of the Slack users who may
                          decide. With none, nobody may.
                        type: object
                      channel:
                        description: The channel's id, such as `C0123456789`. The app must be a member.
                        type: string
                    required:
                    - channel
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  timeout:
                    description: How long a person has to decide. The default is 120s for MCP and 24h for HTTP.
                    type: string
                  validFor:
                    description: How long the agent has to come back after an approval. The default is 1h.
                    type: string
                  wait:
                    description: >-
                      How long an MCP request stays open before the client is told to repeat it. The
                      default is 50s, since common clients give up at 60s.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              baseline:
                description: >-
                  Whether the denials, constraints and approvals of `rules` apply to every other
                  policy. A baseline lives in the install namespace and has no upstream. The
                  default is `false`.
                type: boolean
              egress:
                description: >-
                  How calls are scanned for secrets and personal data. By default a finding
                  blocks the call.
                properties:
                  maxContacts:
                    description: >-
                      How many different e-mail addresses and phone numbers one call may carry. The
                      default is 20.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  onFinding:
                    description: "What a finding does: `Block`, or `Hold` to ask a person. The default is `Block`."
                    enum:
                    - Block
                    - Hold
                    type: string
                  patterns:
                    description: Further kinds of data to stop and mask, such as your own customer numbers.
                    items:
                      description: A kind of data that a policy defines.
                      properties:
                        name:
                          description: The kind's name, for refusals, `allowData` and `results.mask`.
                          type: string
                        regex:
                          description: A regular expression that finds it, in RE2 syntax.
                          type: string
                      required:
                      - name
                      - regex
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              failClosed:
                default: true
                description: >-
                  Whether a call is blocked when a check cannot be carried out, as when Redis is
                  down or the audit log cannot be written. With `false` the check is skipped. The
                  default is `true`.
                type: boolean
              flow:
                description: >-
                  Holds calls that a result may have steered. `Strict` holds every Write or
                  Destructive call once the conversation has read an untrusted result, `Targeted` only
                  those that look steered by one. The default is `None`.
                enum:
                - None
                - Targeted
                - Strict
                type: string
              flowScope:
                description: "What `flow` takes for one conversation: a `Session`, or with `Agent` all of an agent's calls, whatever `Agent-Session` and `Agent-Task` say. The default is `Session`."
                enum:
                - Session
                - Agent
                type: string
              loop:
                description: >-
                  When an agent that repeats itself is stopped. The default is 10 repeats within
                  60s.
                properties:
                  maxRepeats:
                    description: "How many times running a conversation may make the same call, or cycle of up to 5 calls, with unchanged results: 2 to 200. The default is 10."
                    format: uint32
                    minimum: 0.0
                    type: integer
                  window:
                    description: The time within which those repeats count. The default is 60s.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              mode:
                default: Enforce
                description: "`Enforce` blocks and holds calls. `Shadow` lets them through and records what would have happened. The default is `Enforce`."
                enum:
                - Enforce
                - Shadow
                type: string
              results:
                description: >-
                  How results are checked before the agent reads them. By default one that looks
                  injected is withheld.
                properties:
                  mask:
                    description: Kinds of data to mask in results, such as `card` and `secret`. By default, none.
                    items:
                      type: string
                    type: array
                  maxLength:
                    description: >-
                      A result with more characters of text than this fails the model's check. The
                      default is 100000.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  minLength:
                    description: >-
                      The model skips results with no more than this many characters of text. The
                      default is 200.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  model:
                    description: >-
                      A model that also reads each result that passed the local scan; `{}` means the
                      gateway's. Without it, none does.
                    properties:
                      apiKeyHeader:
                        description: >-
                          The header for the key. By default it is `api-key` for Azure's
                          `/openai/deployments/` URLs, and otherwise `Authorization`, as a bearer token.
                        type: string
                      apiKeySecretRef:
                        description: >-
                          The Secret and key that hold the API key. The gateway's `LLM_API_KEY` is used
                          only when `url` is left out too.
                        properties:
                          key:
                            description: The key within the Secret.
                            type: string
                          name:
                            description: "A Secret in the policy's namespace. In a cluster it needs the label `toolgate.dev/credential: \"true\"`."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxTokens:
                        description: The most tokens in an answer, reasoning included. The default is 300.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      name:
                        description: The model's name. Without it and `url`, the gateway's `LLM_MODEL`.
                        type: string
                      reasoningEffort:
                        description: >-
                          The `reasoning_effort` to ask for, such as `minimal` or `none`. Without it,
                          none is sent.
                        type: string
                      temperature:
                        description: >-
                          The sampling temperature. The default is 0; it is left out for a model that
                          refuses it.
                        format: double
                        maximum: 2.0
                        minimum: 0.0
                        type: number
                      timeout:
                        description: >-
                          How long to wait for an answer. Without it, the gateway's `LLM_TIMEOUT_MS`, or
                          10s.
                        type: string
                      url:
                        description: >-
                          The base URL of an OpenAI-compatible API, such as `https://api.openai.com/v1`,
                          or Jev's `https://api.typesafe.ai/v1/systemone`. Without it, the gateway's
                          `LLM_BASE_URL`.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  onInjection:
                    description: "What happens to a result that tries to instruct the agent: `Block` withholds it, `Redact` cuts out the passage, `Flag` delivers it and marks the audit event. The default is `Block`."
                    enum:
                    - Flag
                    - Redact
                    - Block
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              risk:
                description: How calls are scored, and the score that holds one for a person.
                properties:
                  bodyChars:
                    description: >-
                      How many characters of a call's query and body the model is shown. Long values
                      are shortened to fit. The default is 4000.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  instructions:
                    description: >-
                      Your own rules for the model, in plain words, such as "production DNS is at
                      least 0.8".
                    type: string
                  methodScores:
                    additionalProperties:
                      format: double
                      type: number
                    description: "Base scores by HTTP method, replacing the defaults: DELETE 0.7, PUT 0.5, PATCH 0.4, POST 0.3, GET 0.1, HEAD and OPTIONS 0.05, anything else 0.2. The key `MCP` stands for MCP calls."
                    type: object
                  model:
                    description: >-
                      The model that compares each call with its stated intent. Without it, the
                      gateway's, if it has one.
                    properties:
                      apiKeyHeader:
                        description: >-
                          The header for the key. By default it is `api-key` for Azure's
                          `/openai/deployments/` URLs, and otherwise `Authorization`, as a bearer token.
                        type: string
                      apiKeySecretRef:
                        description: >-
                          The Secret and key that hold the API key. The gateway's `LLM_API_KEY` is used
                          only when `url` is left out too.
                        properties:
                          key:
                            description: The key within the Secret.
                            type: string
                          name:
                            description: "A Secret in the policy's namespace. In a cluster it needs the label `toolgate.dev/credential: \"true\"`."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      maxTokens:
                        description: The most tokens in an answer, reasoning included. The default is 300.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      name:
                        description: The model's name. Without it and `url`, the gateway's `LLM_MODEL`.
                        type: string
                      reasoningEffort:
                        description: >-
                          The `reasoning_effort` to ask for, such as `minimal` or `none`. Without it,
                          none is sent.
                        type: string
                      temperature:
                        description: >-
                          The sampling temperature. The default is 0; it is left out for a model that
                          refuses it.
                        format: double
                        maximum: 2.0
                        minimum: 0.0
                        type: number
                      timeout:
                        description: >-
                          How long to wait for an answer. Without it, the gateway's `LLM_TIMEOUT_MS`, or
                          10s.
                        type: string
                      url:
                        description: >-
                          The base URL of an OpenAI-compatible API, such as `https://api.openai.com/v1`,
                          or Jev's `https://api.typesafe.ai/v1/systemone`. Without it, the gateway's
                          `LLM_BASE_URL`.
                        type: string
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  onFailure:
                    description: "What happens when the model fails: `Hold` asks a person, `Block` refuses, `Score` compares the base score plus 0.3 with the threshold. The default is `Hold`."
                    enum:
                    - Hold
                    - Block
                    - Score
                    type: string
                  threshold:
                    description: >-
                      A score from 0 to 1 at or above which a call is held. Without it, the gateway's
                      `RISK_THRESHOLD`; failing that, 0.5 with a model, and with none scores hold
                      nothing.
                    format: double
                    maximum: 1.0
                    minimum: 0.0
                    type: number
                  tiers:
                    description: >-
                      The tiers of call that the model assesses. The default is all; `[]` turns the
                      model off.
                    items:
                      description: How much harm a call can do.
                      enum:
                      - Read
                      - Write
                      - Destructive
                      type: string
                    type: array
                type: object
                x-kubernetes-preserve-unknown-fields: true
              rules:
                description: "What agents may do. Order does not matter: every matching rule applies and the strictest wins. A call that no rule allows is blocked."
                items:
                  description: Selects calls and says what happens to them.
                  properties:
                    agents:
                      description: >-
                        The agents that the rule is for, as globs over their names. Without it, all of
                        them.
                      items:
                        type: string
                      type: array
                    allow:
                      description: "`false` blocks the selected calls, whatever other rules say. The default is `true`."
                      type: boolean
                    allowData:
                      description: Secrets or personal data that the selected calls may carry. By default, none.
                      items:
                        description: An exemption from the egress scan.
                        properties:
                          at:
                            description: "Where it may appear, as the refusal names it: `recipient`, `files[*].content`, `query:token`, `header:x-trace`. It covers all below that place. Without it, anywhere."
                            type: string
                          kind:
                            description: "What may be sent: `secret`, `card`, `iban`, `national_id`, `email`, `phone`, or the name of one of `egress.patterns`."
                            type: string
                          when:
                            description: A CEL condition for the exemption. Without it, always.
                            type: string
                        required:
                        - kind
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    constraints:
                      description: >-
                        CEL conditions that a selected call must all meet. One that is false, or cannot
                        be evaluated, blocks the call.
                      items:
                        type: string
                      type: array
                    loop:
                      description: Replaces the policy's `loop` settings for the selected calls.
                      properties:
                        maxRepeats:
                          description: "How many times running a conversation may make the same call, or cycle of up to 5 calls, with unchanged results: 2 to 200. The default is 10."
                          format: uint32
                          minimum: 0.0
                          type: integer
                        window:
                          description: The time within which those repeats count. The default is 60s.
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    methods:
                      description: >-
                        HTTP methods to select, in any letter case. Without it, a rule with `paths`
                        selects all.
                      items:
                        type: string
                      type: array
                    mode:
                      description: "`Shadow` tries this rule out: what it would block or hold is only recorded, and it admits and exempts nothing. The default is `Enforce`."
                      enum:
                      - Enforce
                      - Shadow
                      type: string
                    name:
                      description: >-
                        What refusals, reviews and the audit log call this rule. It is unique in the
                        policy.
                      type: string
                    paths:
                      description: >-
                        HTTP paths to select, relative to the upstream URL, as globs. `*` stays within
                        a segment; `/a/**` is `/a` and all below it. Without it, a rule with `methods`
                        selects all.
                      items:
                        type: string
                      type: array
                    prompts:
                      description: MCP prompts to select, as globs.
                      items:
                        type: string
                      type: array
                    rateLimit:
                      description: A limit on the selected calls, counted per agent. Without it there is none.
                      properties:
                        max:
                          description: The most calls, or the highest total of `sum`, in any period of length `per`.
                          format: double
                          type: number
                        onExceed:
                          description: "What happens past the limit: `Block`, or `Hold` to ask a person. The default is `Block`."
                          enum:
                          - Block
                          - Hold
                          type: string
                        per:
                          description: The period, such as `1m` or `24h`.
                          type: string
                        sum:
                          description: >-
                            A CEL expression for what a call costs, such as `int(args.amount)`. Without it,
                            each costs 1.
                          type: string
                      required:
                      - max
                      - per
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    requireApproval:
                      description: Whether a selected call waits for a person. The default is `false`.
                      type: boolean
                    resources:
                      description: >-
                        MCP resource URIs to select, as globs. `*` stays within a path segment; `**`
                        crosses them.
                      items:
                        type: string
                      type: array
                    results:
                      description: Replaces the policy's `results` settings for the selected calls.
                      properties:
                        onInjection:
                          description: "`Block`, `Redact` or `Flag`, as on the policy. Where rules disagree the strictest wins."
                          enum:
                          - Flag
                          - Redact
                          - Block
                          type: string
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    reviewers:
                      description: >-
                        The group that must approve calls which this rule holds. RBAC grants it as a
                        resource name of the verb `approve`. The default is `default`.
                      type: string
                    tier:
                      description: "`Read`, `Write` or `Destructive`; it sets the base risk score to 0.1, 0.3 or 0.7. Without it the score goes by method, and for `risk.tiers` GET, HEAD, OPTIONS and MCP's resources and prompts read, DELETE destroys and all else writes."
                      enum:
                      - Read
                      - Write
                      - Destructive
                      type: string
                    tools:
                      description: MCP tools to select, as globs such as `read_*`.
                      items:
                        type: string
                      type: array
                    trusted:
                      description: >-
                        Whether results of the selected calls skip the injection checks. The default is
                        `false`.
                      type: boolean
                    when:
                      description: >-
                        A CEL condition that narrows the rule, over `args`, `query`, `headers`,
                        `method`, `path`, `tool`, `agent` and `intent`. A rule with `when` never admits a call
                        by itself.
                      type: string
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              tools:
                description: How an MCP server's tool definitions are treated. By default they are pinned.
                properties:
                  pin:
                    description: >-
                      Whether agents keep getting the definitions that were first listed until a
                      person approves a change. The default is `true`.
                    type: boolean
                type: object
                x-kubernetes-preserve-unknown-fields: true
              upstream:
                description: >-
                  The MCP server or HTTP API to guard, and the credential that the gateway uses
                  for it. Every policy but a baseline needs one.
                properties:
                  auth:
                    description: "The credential that the gateway adds to each call: exactly one of `bearer`, `basic`, `header` and `oauth2`. Agents never see it. Without it, calls carry no credential."
                    properties:
                      basic:
                        description: A user name and password, sent as HTTP Basic authentication.
                        properties:
                          secretRef:
                            description: The Secret and key that hold the password.
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: "A Secret in the policy's namespace. In a cluster it needs the label `toolgate.dev/credential: \"true\"`."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          username:
                            description: >-
                              The user name. Without it, the Secret holds `user:password`, or a key that is
                              sent as the user name with an empty password.
                            type: string
                        required:
                        - secretRef
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      bearer:
                        description: "A token, sent as `Authorization: Bearer TOKEN`."
                        properties:
                          secretRef:
                            description: The Secret and key that hold the value.
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: "A Secret in the policy's namespace. In a cluster it needs the label `toolgate.dev/credential: \"true\"`."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - secretRef
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      header:
                        description: A value sent in a header of your choice, such as `X-API-Key`.
                        properties:
                          name:
                            description: The header's name.
                            type: string
                          secretRef:
                            description: The Secret and key that hold the header's whole value.
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: "A Secret in the policy's namespace. In a cluster it needs the label `toolgate.dev/credential: \"true\"`."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        required:
                        - name
                        - secretRef
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      oauth2:
                        description: >-
                          An OAuth 2 client. The gateway fetches and renews tokens with the client
                          credentials grant.
                        properties:
                          audience:
                            description: The `audience` parameter, for servers that need one.
                            type: string
                          clientId:
                            description: The client's id.
                            type: string
                          clientSecretRef:
                            description: The Secret and key that hold the client's secret.
                            properties:
                              key:
                                description: The key within the Secret.
                                type: string
                              name:
                                description: "A Secret in the policy's namespace. In a cluster it needs the label `toolgate.dev/credential: \"true\"`."
                                type: string
                            required:
                            - key
                            - name
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          scopes:
                            description: The scopes to ask for. With none, the server chooses.
                            items:
                              type: string
                            type: array
                          tokenUrl:
                            description: The token endpoint.
                            type: string
                        required:
                        - clientId
                        - clientSecretRef
                        - tokenUrl
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  ca:
                    description: A private certificate authority to trust as well as the system's, for HTTPS.
                    properties:
                      secretRef:
                        description: The Secret and key that hold the value.
                        properties:
                          key:
                            description: The key within the Secret.
                            type: string
                          name:
                            description: "A Secret in the policy's namespace. In a cluster it needs the label `toolgate.dev/credential: \"true\"`."
                            type: string
                        required:
                        - key
                        - name
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - secretRef
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  protocol:
                    description: "`MCP` for a Streamable HTTP MCP server, `HTTP` for any other API."
                    enum:
                    - HTTP
                    - MCP
                    type: string
                  timeout:
                    description: >-
                      How long to wait for the upstream's answer. The default is 30s for HTTP and 5m
                      for MCP.
                    type: string
                  url:
                    description: The MCP endpoint, or the base URL of the API. Rule paths are relative to it.
                    type: string
                required:
                - protocol
                - url
                type: object
                x-kubernetes-preserve-unknown-fields: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: What the operator has observed.
            properties:
              conditions:
                description: "`Accepted` says whether the policy compiles and its Secrets exist. `Ready` says whether every gateway runs it."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed. If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              revision:
                description: >-
                  The revision being served, as audit events name it. After a broken edit it is
                  the last good one.
                type: string
              url:
                description: The URL to give to agents.
                type: string
            type: object
        required:
        - spec
        title: GatePolicy
        type: object
        x-kubernetes-preserve-unknown-fields: true
    served: true
    storage: true
    subresources:
      status: {}
