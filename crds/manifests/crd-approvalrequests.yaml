# Generated from the Rust types by `./dev manifests`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: approvalrequests.toolgate.dev
spec:
  group: toolgate.dev
  names:
    categories:
    - toolgate
    kind: ApprovalRequest
    plural: approvalrequests
    shortNames:
    - approval
    - approvals
    singular: approvalrequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.call.agent
      name: Agent
      type: string
    - jsonPath: .spec.call.summary
      name: Call
      type: string
    - jsonPath: .spec.call.score
      name: Score
      type: number
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.call.policy
      name: Policy
      priority: 1
      type: string
    - jsonPath: .spec.decidedBy
      name: Decided By
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          An ApprovalRequest is an agent's call that waits for a person. Decide with
          `kubectl approve`, or patch spec.decision and spec.decidedBy.
        properties:
          spec:
            description: The held call, and a person's decision on it.
            properties:
              call:
                description: "What the agent wants to do. It cannot be edited: what is shown here is what runs."
                properties:
                  agent:
                    description: The policy's name for the agent.
                    type: string
                  agentId:
                    description: "The agent's identity: its ServiceAccount's user name, or `key:` and a digest of its key."
                    maxLength: 512
                    type: string
                  binary:
                    description: Whether `body` is in base64, because it is not text.
                    type: boolean
                  body:
                    description: The whole body, or the MCP arguments as JSON.
                    type: string
                  expiresAt:
                    description: When the request expires unless someone has decided.
                    format: date-time
                    type: string
                  explanation:
                    description: How the score came about.
                    type: string
                  fingerprint:
                    description: A keyed digest of the call. The same call joins this request while it is open.
                    type: string
                  headers:
                    additionalProperties:
                      type: string
                    description: The request's headers, without credentials.
                    type: object
                  heldAt:
                    description: When the call was held.
                    format: date-time
                    type: string
                  holds:
                    description: Why the call was held.
                    items:
                      description: One cause of a hold.
                      properties:
                        baseline:
                          description: >-
                            The `namespace/name` of the baseline policy that the rule belongs to, if it is
                            a baseline's.
                          type: string
                        message:
                          description: The cause in a sentence.
                          type: string
                        reason:
                          description: "`rule`, `risk`, `flow`, `rate_limit`, `secret`, `pii` or `tool_changed`."
                          type: string
                        reviewers:
                          description: The group that must approve.
                          type: string
                        rule:
                          description: The rule that held the call, if one did.
                          type: string
                      required:
                      - message
                      - reason
                      - reviewers
                      type: object
                    type: array
                  intent:
                    description: "What the agent says the call is for. These are the agent's own words: trust the call."
                    type: string
                  maxGrant:
                    description: The longest `grantFor` that the policy allows. Without it, none.
                    maxLength: 32
                    type: string
                  method:
                    description: The HTTP method, or the MCP method such as `tools/call`.
                    type: string
                  path:
                    description: The HTTP path, relative to the upstream URL. MCP calls have none.
                    type: string
                  policy:
                    description: The GatePolicy that the call was made under.
                    type: string
                  policyNamespace:
                    description: That policy's namespace, if a baseline holds the call and it is not this one.
                    type: string
                  recent:
                    description: The conversation's last few calls before this one, oldest first.
                    items:
                      type: string
                    type: array
                  reviewers:
                    description: >-
                      The groups that held the call. Whoever decides needs the verb `approve` for
                      each.
                    items:
                      maxLength: 63
                      type: string
                    maxItems: 16
                    type: array
                  score:
                    description: The risk score, from 0 to 1.
                    format: double
                    type: number
                  sealed:
                    description: The HTTP request, encrypted, for `POST /proxy/execute`. MCP calls have none.
                    type: string
                  session:
                    description: The conversation that the call belongs to.
                    type: string
                  summary:
                    description: The call in a few words, for lists.
                    type: string
                  tool:
                    description: The MCP tool, resource or prompt. HTTP calls have none.
                    type: string
                  url:
                    description: The full URL that the call goes to.
                    type: string
                  validForSeconds:
                    description: How long the agent has to come back after an approval, in seconds.
                    format: int64
                    type: integer
                required:
                - agent
                - agentId
                - expiresAt
                - explanation
                - fingerprint
                - heldAt
                - holds
                - method
                - policy
                - reviewers
                - score
                - summary
                - url
                - validForSeconds
                type: object
              decidedBy:
                description: "Who decided: your own user name, as `kubectl auth whoami` prints it. Set it with `decision`."
                maxLength: 512
                type: string
              decision:
                description: "`Approved` or `Denied`. It is set once, by a user with the verb `approve`."
                enum:
                - Approved
                - Denied
                type: string
              grantFor:
                description: >-
                  With an approval, how long this agent may repeat this tool, or method and path,
                  without the same hold, such as `30m` or `1h`. At most `call.maxGrant`. Deleting
                  the request ends it.
                maxLength: 32
                pattern: ^([0-9]{1,6}(h|m|s))+$
                type: string
              note:
                description: >-
                  A remark for the audit log. After a denial the agent reads it too. Set it with
                  `decision`.
                maxLength: 2000
                type: string
              toolChange:
                description: >-
                  Set if what waits is a change to an MCP server's pinned tools, and not a call.
                  `call` then describes the listing that showed it. Such a request ends at its
                  decision.
                properties:
                  tools:
                    description: The tools that are new or changed. Approving pins these very definitions.
                    items:
                      description: One new or changed tool.
                      properties:
                        after:
                          description: The definition that the server lists now, as JSON.
                          type: string
                        before:
                          description: Its pinned definition, as JSON. A new tool has none.
                          type: string
                        name:
                          description: The tool's name.
                          type: string
                      required:
                      - after
                      - name
                      type: object
                    type: array
                required:
                - tools
                type: object
            required:
            - call
            type: object
          status:
            default:
              phase: Pending
            description: How far the request has come. Only Toolgate writes it.
            properties:
              auditClaimedAt:
                description: When a gateway took on writing the closing audit event.
                format: date-time
                type: string
              audited:
                description: Whether the closing audit event is written. The request is kept until it is.
                type: boolean
              awaitingInput:
                description: "Set while the MCP server waits for more input: a digest of the state that the agent must bring to continue."
                type: string
              binding:
                description: >-
                  The gateway's proof that it made this very object. Without it the request never
                  runs.
                maxLength: 128
                type: string
              decidedAt:
                description: When the decision was first seen.
                format: date-time
                type: string
              executionDeadline:
                description: When an execution that has not reported back counts as failed.
                format: date-time
                type: string
              finishedAt:
                description: When the request reached its last phase.
                format: date-time
                type: string
              grantRevoked:
                description: Whether its grant was ended early, because the agent was suspended.
                type: boolean
              message:
                description: What came of the request, in a sentence.
                type: string
              phase:
                default: Pending
                description: "`Pending`, then `Approved`, `Denied` or `Expired`. An approved request expires, or goes through `Executing` to `Executed` or `Failed`."
                enum:
                - Pending
                - Approved
                - Denied
                - Expired
                - Executing
                - Executed
                - Failed
                type: string
              slack:
                description: The request's message in Slack, if its policy names a channel.
                properties:
                  channel:
                    description: The id of the channel.
                    type: string
                  failed:
                    description: Whether it could not be posted, which blocks the call.
                    type: boolean
                  shows:
                    default: Pending
                    description: The phase that the message shows.
                    enum:
                    - Pending
                    - Approved
                    - Denied
                    - Expired
                    - Executing
                    - Executed
                    - Failed
                    type: string
                  ts:
                    description: The message's id. It is absent while the message is being posted.
                    type: string
                required:
                - channel
                type: object
            type: object
        required:
        - spec
        title: ApprovalRequest
        type: object
        x-kubernetes-validations:
        - message: the held call cannot be edited
          rule: self.spec.call == oldSelf.spec.call
        - message: the change of tools cannot be edited
          rule: "has(self.spec.toolChange) ? has(oldSelf.spec.toolChange) && self.spec.toolChange == oldSelf.spec.toolChange : !has(oldSelf.spec.toolChange)"
        - message: a decision is final
          rule: "!has(oldSelf.spec.decision) || self.spec == oldSelf.spec"
        - message: the request has expired and can no longer be decided
          rule: >-
            has(oldSelf.spec.decision) || !has(self.spec.decision) ||
            oldSelf.?status.?phase.orValue('Pending') == 'Pending'
        - message: decidedBy, note and grantFor can be set only together with decision
          rule: >-
            has(self.spec.decision) || !(has(self.spec.decidedBy) || has(self.spec.note) ||
            has(self.spec.grantFor))
        - message: grantFor goes only with an approval
          rule: "!has(self.spec.grantFor) || self.spec.?decision.orValue('Approved') == 'Approved'"
        - message: grantFor is longer than the policy's approval.maxGrant allows
          rule: "!has(self.spec.grantFor) || duration(self.spec.grantFor) <= duration(self.spec.call.?maxGrant.orValue('0s'))"
        - message: status.phase follows spec.decision and cannot be set by hand
          rule: "self.?status.?phase.orValue('Pending') in ['Pending', 'Expired'] || self.spec.?decision.orValue('') == (self.?status.?phase.orValue('Pending') == 'Denied' ? 'Denied' : 'Approved')"
        - message: status.phase only moves forward
          rule: "[oldSelf.?status.?phase.orValue('Pending'), self.?status.?phase.orValue('Pending')] in [[\"Pending\",\"Pending\"],[\"Pending\",\"Approved\"],[\"Pending\",\"Denied\"],[\"Pending\",\"Expired\"],[\"Pending\",\"Executing\"],[\"Approved\",\"Approved\"],[\"Approved\",\"Executing\"],[\"Approved\",\"Expired\"],[\"Executing\",\"Executing\"],[\"Executing\",\"Executed\"],[\"Executing\",\"Failed\"],[\"Denied\",\"Denied\"],[\"Expired\",\"Expired\"],[\"Executed\",\"Executed\"],[\"Failed\",\"Failed\"]]"
    selectableFields:
    - jsonPath: .status.phase
    - jsonPath: .spec.call.agent
    - jsonPath: .spec.call.policy
    served: true
    storage: true
    subresources:
      status: {}
