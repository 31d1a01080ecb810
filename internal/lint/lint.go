// Package lint finds mistakes in manifests or in a live namespace. Where the operator has a rule, lint runs
// that same rule. Its other checks are about how objects fit together.
package lint

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"echelon.dev/echelon/internal/display"
)

// Severity says how sure a finding is.
type Severity string

const (
	// Error marks a mistake that is certain to keep something from working.
	Error Severity = "error"
	// Warning marks a risk, or a mistake unless something that lint cannot see makes up for it.
	Warning Severity = "warning"
)

// Check is the stable name of a kind of finding.
type Check string

// The checks. docs/cli.md describes each.
const (
	CheckInput       Check = "input"
	CheckSetting     Check = "setting"
	CheckLeader      Check = "leader"
	CheckStrategy    Check = "strategy"
	CheckGate        Check = "gate"
	CheckReference   Check = "reference"
	CheckReplicas    Check = "replicas"
	CheckPort        Check = "port"
	CheckService     Check = "service"
	CheckAutoscaler  Check = "autoscaler"
	CheckBudget      Check = "budget"
	CheckPDB         Check = "pdb"
	CheckPermissions Check = "rights"
	CheckWebhook     Check = "webhook"
	CheckZonePause   Check = "zone-pause"
	CheckOperator    Check = "operator"
	CheckGroup       Check = "group"
	CheckName        Check = "name"
	CheckClaim       Check = "volume-claim"
	CheckLedger      Check = "ledger"
	CheckSwitchBack  Check = "switch-back"

	CheckRolloutGroup Check = "rollout-group"
	CheckClusters     Check = "clusters"
	CheckPeer         Check = "peer"
)

// Checks lists every check.
func Checks() []Check {
	return []Check{
		CheckInput, CheckSetting, CheckLeader, CheckStrategy, CheckGate, CheckReference, CheckReplicas, CheckPort,
		CheckService, CheckAutoscaler, CheckBudget, CheckPDB, CheckPermissions, CheckWebhook, CheckZonePause,
		CheckOperator, CheckGroup, CheckName, CheckClaim, CheckLedger, CheckSwitchBack, CheckRolloutGroup,
		CheckClusters, CheckPeer,
	}
}

// Origin says where an object comes from. Parts that do not apply are empty.
type Origin struct {
	File string `json:"file,omitempty"`
	// Line is where the object's document starts.
	Line      int    `json:"line,omitempty"`
	Namespace string `json:"namespace,omitempty"`
	Kind      string `json:"kind,omitempty"`
	Name      string `json:"name,omitempty"`
}

// Place returns the file and the line, or the namespace of a live object.
func (o Origin) Place() string {
	if o.Line > 0 {
		return o.File + ":" + strconv.Itoa(o.Line)
	}
	return cmp.Or(o.File, o.Namespace)
}

// Object returns the kind and the name.
func (o Origin) Object() string {
	if o.Name == "" {
		return o.Kind
	}
	return o.Kind + "/" + o.Name
}

// Finding is one mistake.
type Finding struct {
	Severity Severity `json:"severity"`
	Check    Check    `json:"check"`
	Origin
	Message string `json:"message"`
}

// Result is what a run has found.
type Result struct {
	Objects  int       `json:"objects"`
	Errors   int       `json:"errors"`
	Warnings int       `json:"warnings"`
	Findings []Finding `json:"findings"`
}

// Linter collects objects, and then checks them together.
type Linter struct {
	// Namespace is the default for objects that have no namespace. If it is empty, it is inferred from the others.
	Namespace string
	// Account is the operator's ServiceAccount. If it is zero, it is taken from the operator's Deployment.
	// Its namespace defaults to Namespace.
	Account Account
	// Workloads names kinds whose objects are zones, besides StatefulSets and the kinds in the operator's flags.
	Workloads []string

	inventory
	// manifests holds what was read from files, until the default namespace is known.
	manifests []located[*unstructured.Unstructured]
	live      *Live      // nil for manifests
	operators []operator // those among the Deployments whose flags parse
	// flagsUnknown is true if the flags of some operator do not parse.
	flagsUnknown bool
	// lacksRolloutGroupCRD is true if the cluster does not serve RolloutGroups.
	lacksRolloutGroupCRD bool
	// ledgerLabels holds each operator's value of -ledger.labels.
	ledgerLabels []located[string]
	findings     []Finding
	objects      int
}

// Run checks the objects that were collected.
func (l *Linter) Run(ctx context.Context) Result {
	if l.Namespace == "" {
		l.Namespace = inferNamespace(l.manifests)
	}
	if l.Account.Name != "" {
		l.Account.Namespace = cmp.Or(l.Account.Namespace, l.Namespace)
	}
	for _, manifest := range l.manifests {
		l.add(manifest.object, manifest.Origin)
	}
	l.manifests = nil
	l.findOperators()
	for _, name := range l.names() {
		n := l.namespaces[name]
		l.addOtherZones(ctx, n)
		n.applyRolloutGroups()
		l.findPeers(ctx, n)
		for _, set := range n.everySet {
			l.checkSetAlone(set)
		}
		l.checkRolloutGroups(ctx, n)
		l.checkDefinitionIsInstalled(ctx, n)
		l.checkSets(ctx, n)
		l.checkGroupLabels(n)
		l.checkClusters(n)
		l.checkPeers(ctx, n)
		l.checkClaims(ctx, n)
		l.checkVolumes(ctx, n)
		l.checkLedgers(ctx, n)
		l.checkServed(n)
		l.checkBudgets(n)
		l.checkPDBs(n)
		l.checkAutoscalers(ctx, n)
		l.checkPermissions(ctx, n)
		l.checkWebhooks(ctx, n)
		l.checkGuardsAreEnforced(ctx, n)
		l.checkPrometheus(n)
	}
	l.checkSpread(ctx)
	slices.SortStableFunc(l.findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Namespace, b.Namespace),
			cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Severity, b.Severity))
	})
	findings, counts := []Finding{}, map[Severity]int{}
	seen := map[Finding]bool{}
	for _, finding := range l.findings {
		if !seen[finding] {
			seen[finding] = true
			findings = append(findings, finding)
			counts[finding.Severity]++
		}
	}
	return Result{Objects: l.objects, Errors: counts[Error], Warnings: counts[Warning], Findings: findings}
}

func (l *Linter) report(severity Severity, check Check, origin Origin, format string, args ...any) {
	origin.Kind, origin.Name = display.Truncate(origin.Kind), display.Truncate(origin.Name)
	l.findings = append(l.findings, Finding{severity, check, origin, fmt.Sprintf(format, args...)})
}

// errorIf returns the severity of a finding that is certain only under a condition.
func errorIf(certain bool) Severity {
	if certain {
		return Error
	}
	return Warning
}

// notFoundText ends a sentence about an object that was not found. Manifests may be only a part of a namespace, so they
// cannot show that it does not exist.
func (l *Linter) notFoundText() string {
	if l.live != nil {
		return "does not exist"
	}
	return "is not among these manifests"
}

// suggestionOr suggests the candidate that the text may be a typo of, or else returns the advice.
func suggestionOr(text string, candidates []string, advice string) string {
	if nearest := display.Nearest(text, candidates); nearest != "" {
		return "did you mean " + nearest + "?"
	}
	return advice
}
