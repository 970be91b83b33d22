# Generated from the Rust types by `./dev manifests`.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: toolgate-policy-fields
spec:
  matchConstraints:
    resourceRules:
    - apiGroups:
      - toolgate.dev
      apiVersions:
      - "*"
      operations:
      - CREATE
      - UPDATE
      resources:
      - gatepolicies
  validations:
  - expression: >-
      size(dyn(optional.of(dyn(object)).orValue({})).filter(k, !(k in
      ["apiVersion","kind","metadata","spec","status"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object)).orValue({})).filter(k, !(k in [\"apiVersion\",\"kind\",\"metadata\",\"spec\",\"status\"]))[0]) + '` in the top level; it takes apiVersion, kind, metadata, spec, status'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec)).orValue({})).filter(k, !(k in
      ["agents","approval","baseline","egress","failClosed","flow","flowScope","loop","mode","results","risk","rules","tools","upstream"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec)).orValue({})).filter(k, !(k in [\"agents\",\"approval\",\"baseline\",\"egress\",\"failClosed\",\"flow\",\"flowScope\",\"loop\",\"mode\",\"results\",\"risk\",\"rules\",\"tools\",\"upstream\"]))[0]) + '` in spec; it takes agents, approval, baseline, egress, failClosed, flow, flowScope, loop, mode, results, risk, rules, tools, upstream'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'agents'].orValue([])).map(o,
      dyn(optional.of(dyn(o)).orValue({})).filter(k, !(k in
      ["keySha256","name","serviceAccount"]))).filter(u, size(u) > 0)[?0].orValue([])) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'agents'].orValue([])).map(o, dyn(optional.of(dyn(o)).orValue({})).filter(k, !(k in [\"keySha256\",\"name\",\"serviceAccount\"]))).filter(u, size(u) > 0)[?0].orValue([])[0]) + '` in spec.agents[]; it takes keySha256, name, serviceAccount'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'approval'].orValue({})).filter(k, !(k
      in ["maxGrant","maxPending","slack","timeout","validFor","wait"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'approval'].orValue({})).filter(k, !(k in [\"maxGrant\",\"maxPending\",\"slack\",\"timeout\",\"validFor\",\"wait\"]))[0]) + '` in spec.approval; it takes maxGrant, maxPending, slack, timeout, validFor, wait'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'approval'][?'slack'].orValue({})).filter(k, !(k in ["approvers","channel"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'approval'][?'slack'].orValue({})).filter(k, !(k in [\"approvers\",\"channel\"]))[0]) + '` in spec.approval.slack; it takes approvers, channel'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'egress'].orValue({})).filter(k, !(k in
      ["maxContacts","onFinding","patterns"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'egress'].orValue({})).filter(k, !(k in [\"maxContacts\",\"onFinding\",\"patterns\"]))[0]) + '` in spec.egress; it takes maxContacts, onFinding, patterns'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'egress'][?'patterns'].orValue([])).map(o, dyn(optional.of(dyn(o)).orValue({})).filter(k, !(k in ["name","regex"]))).filter(u, size(u) > 0)[?0].orValue([])) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'egress'][?'patterns'].orValue([])).map(o, dyn(optional.of(dyn(o)).orValue({})).filter(k, !(k in [\"name\",\"regex\"]))).filter(u, size(u) > 0)[?0].orValue([])[0]) + '` in spec.egress.patterns[]; it takes name, regex'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'loop'].orValue({})).filter(k, !(k in
      ["maxRepeats","window"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'loop'].orValue({})).filter(k, !(k in [\"maxRepeats\",\"window\"]))[0]) + '` in spec.loop; it takes maxRepeats, window'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'results'].orValue({})).filter(k, !(k
      in ["mask","maxLength","minLength","model","onInjection"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'results'].orValue({})).filter(k, !(k in [\"mask\",\"maxLength\",\"minLength\",\"model\",\"onInjection\"]))[0]) + '` in spec.results; it takes mask, maxLength, minLength, model, onInjection'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'results'][?'model'].orValue({})).filter(k, !(k in ["apiKeyHeader","apiKeySecretRef","maxTokens","name","reasoningEffort","temperature","timeout","url"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'results'][?'model'].orValue({})).filter(k, !(k in [\"apiKeyHeader\",\"apiKeySecretRef\",\"maxTokens\",\"name\",\"reasoningEffort\",\"temperature\",\"timeout\",\"url\"]))[0]) + '` in spec.results.model; it takes apiKeyHeader, apiKeySecretRef, maxTokens, name, reasoningEffort, temperature, timeout, url'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'results'][?'model'][?'apiKeySecretRef'].orValue({})).filter(k, !(k in ["key","name"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'results'][?'model'][?'apiKeySecretRef'].orValue({})).filter(k, !(k in [\"key\",\"name\"]))[0]) + '` in spec.results.model.apiKeySecretRef; it takes key, name'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'risk'].orValue({})).filter(k, !(k in
      ["bodyChars","instructions","methodScores","model","onFailure","threshold","tiers"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'risk'].orValue({})).filter(k, !(k in [\"bodyChars\",\"instructions\",\"methodScores\",\"model\",\"onFailure\",\"threshold\",\"tiers\"]))[0]) + '` in spec.risk; it takes bodyChars, instructions, methodScores, model, onFailure, threshold, tiers'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'risk'][?'model'].orValue({})).filter(k, !(k in ["apiKeyHeader","apiKeySecretRef","maxTokens","name","reasoningEffort","temperature","timeout","url"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'risk'][?'model'].orValue({})).filter(k, !(k in [\"apiKeyHeader\",\"apiKeySecretRef\",\"maxTokens\",\"name\",\"reasoningEffort\",\"temperature\",\"timeout\",\"url\"]))[0]) + '` in spec.risk.model; it takes apiKeyHeader, apiKeySecretRef, maxTokens, name, reasoningEffort, temperature, timeout, url'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'risk'][?'model'][?'apiKeySecretRef'].orValue({})).filter(k, !(k in ["key","name"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'risk'][?'model'][?'apiKeySecretRef'].orValue({})).filter(k, !(k in [\"key\",\"name\"]))[0]) + '` in spec.risk.model.apiKeySecretRef; it takes key, name'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'rules'].orValue([])).map(o,
      dyn(optional.of(dyn(o)).orValue({})).filter(k, !(k in
      ["agents","allow","allowData","constraints","loop","methods","mode","name","paths","prompts","rateLimit","requireApproval","resources","results","reviewers","tier","tools","trusted","when"]))).filter(u, size(u) > 0)[?0].orValue([])) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'rules'].orValue([])).map(o, dyn(optional.of(dyn(o)).orValue({})).filter(k, !(k in [\"agents\",\"allow\",\"allowData\",\"constraints\",\"loop\",\"methods\",\"mode\",\"name\",\"paths\",\"prompts\",\"rateLimit\",\"requireApproval\",\"resources\",\"results\",\"reviewers\",\"tier\",\"tools\",\"trusted\",\"when\"]))).filter(u, size(u) > 0)[?0].orValue([])[0]) + '` in spec.rules[]; it takes agents, allow, allowData, constraints, loop, methods, mode, name, paths, prompts, rateLimit, requireApproval, resources, results, reviewers, tier, tools, trusted, when'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'rules'].orValue([])).map(o,
      dyn(optional.of(dyn(o))[?'allowData'].orValue([])).map(o,
      dyn(optional.of(dyn(o)).orValue({})).filter(k, !(k in ["at","kind","when"]))).filter(u, size(u) >
      0)[?0].orValue([])).filter(u, size(u) > 0)[?0].orValue([])) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'rules'].orValue([])).map(o, dyn(optional.of(dyn(o))[?'allowData'].orValue([])).map(o, dyn(optional.of(dyn(o)).orValue({})).filter(k, !(k in [\"at\",\"kind\",\"when\"]))).filter(u, size(u) > 0)[?0].orValue([])).filter(u, size(u) > 0)[?0].orValue([])[0]) + '` in spec.rules[].allowData[]; it takes at, kind, when'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'rules'].orValue([])).map(o,
      dyn(optional.of(dyn(o))[?'loop'].orValue({})).filter(k, !(k in
      ["maxRepeats","window"]))).filter(u, size(u) > 0)[?0].orValue([])) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'rules'].orValue([])).map(o, dyn(optional.of(dyn(o))[?'loop'].orValue({})).filter(k, !(k in [\"maxRepeats\",\"window\"]))).filter(u, size(u) > 0)[?0].orValue([])[0]) + '` in spec.rules[].loop; it takes maxRepeats, window'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'rules'].orValue([])).map(o,
      dyn(optional.of(dyn(o))[?'rateLimit'].orValue({})).filter(k, !(k in
      ["max","onExceed","per","sum"]))).filter(u, size(u) > 0)[?0].orValue([])) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'rules'].orValue([])).map(o, dyn(optional.of(dyn(o))[?'rateLimit'].orValue({})).filter(k, !(k in [\"max\",\"onExceed\",\"per\",\"sum\"]))).filter(u, size(u) > 0)[?0].orValue([])[0]) + '` in spec.rules[].rateLimit; it takes max, onExceed, per, sum'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'rules'].orValue([])).map(o,
      dyn(optional.of(dyn(o))[?'results'].orValue({})).filter(k, !(k in
      ["onInjection"]))).filter(u, size(u) > 0)[?0].orValue([])) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'rules'].orValue([])).map(o, dyn(optional.of(dyn(o))[?'results'].orValue({})).filter(k, !(k in [\"onInjection\"]))).filter(u, size(u) > 0)[?0].orValue([])[0]) + '` in spec.rules[].results; it takes onInjection'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'tools'].orValue({})).filter(k, !(k in
      ["pin"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'tools'].orValue({})).filter(k, !(k in [\"pin\"]))[0]) + '` in spec.tools; it takes pin'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'].orValue({})).filter(k, !(k
      in ["auth","ca","protocol","timeout","url"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'].orValue({})).filter(k, !(k in [\"auth\",\"ca\",\"protocol\",\"timeout\",\"url\"]))[0]) + '` in spec.upstream; it takes auth, ca, protocol, timeout, url'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'].orValue({})).filter(k, !(k in ["basic","bearer","header","oauth2"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'].orValue({})).filter(k, !(k in [\"basic\",\"bearer\",\"header\",\"oauth2\"]))[0]) + '` in spec.upstream.auth; it takes basic, bearer, header, oauth2'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'basic'].orValue({})).filter(k, !(k in ["secretRef","username"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'basic'].orValue({})).filter(k, !(k in [\"secretRef\",\"username\"]))[0]) + '` in spec.upstream.auth.basic; it takes secretRef, username'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'basic'][?'secretRef'].orValue({})).filter(k, !(k in ["key","name"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'basic'][?'secretRef'].orValue({})).filter(k, !(k in [\"key\",\"name\"]))[0]) + '` in spec.upstream.auth.basic.secretRef; it takes key, name'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'bearer'].orValue({})).filter(k, !(k in ["secretRef"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'bearer'].orValue({})).filter(k, !(k in [\"secretRef\"]))[0]) + '` in spec.upstream.auth.bearer; it takes secretRef'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'bearer'][?'secretRef'].orValue({})).filter(k, !(k in ["key","name"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'bearer'][?'secretRef'].orValue({})).filter(k, !(k in [\"key\",\"name\"]))[0]) + '` in spec.upstream.auth.bearer.secretRef; it takes key, name'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'header'].orValue({})).filter(k, !(k in ["name","secretRef"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'header'].orValue({})).filter(k, !(k in [\"name\",\"secretRef\"]))[0]) + '` in spec.upstream.auth.header; it takes name, secretRef'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'header'][?'secretRef'].orValue({})).filter(k, !(k in ["key","name"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'header'][?'secretRef'].orValue({})).filter(k, !(k in [\"key\",\"name\"]))[0]) + '` in spec.upstream.auth.header.secretRef; it takes key, name'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'oauth2'].orValue({})).filter(k, !(k in ["audience","clientId","clientSecretRef","scopes","tokenUrl"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'oauth2'].orValue({})).filter(k, !(k in [\"audience\",\"clientId\",\"clientSecretRef\",\"scopes\",\"tokenUrl\"]))[0]) + '` in spec.upstream.auth.oauth2; it takes audience, clientId, clientSecretRef, scopes, tokenUrl'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'oauth2'][?'clientSecretRef'].orValue({})).filter(k, !(k in ["key","name"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'auth'][?'oauth2'][?'clientSecretRef'].orValue({})).filter(k, !(k in [\"key\",\"name\"]))[0]) + '` in spec.upstream.auth.oauth2.clientSecretRef; it takes key, name'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'ca'].orValue({})).filter(k, !(k in ["secretRef"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'ca'].orValue({})).filter(k, !(k in [\"secretRef\"]))[0]) + '` in spec.upstream.ca; it takes secretRef'"
  - expression: >-
      size(dyn(optional.of(dyn(object.spec))[?'upstream'][?'ca'][?'secretRef'].orValue({})).filter(k, !(k in ["key","name"]))) == 0
    messageExpression: "'unknown field `' + string(dyn(optional.of(dyn(object.spec))[?'upstream'][?'ca'][?'secretRef'].orValue({})).filter(k, !(k in [\"key\",\"name\"]))[0]) + '` in spec.upstream.ca.secretRef; it takes key, name'"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: toolgate-policy-fields
spec:
  policyName: toolgate-policy-fields
  validationActions:
  - Deny
