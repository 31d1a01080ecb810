// Package rolloutgroup parses and validates a RolloutGroup, and says which workloads it selects. The packages budget,
// rollout and mirror apply it.
package rolloutgroup

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// Kind is the name of the custom resource.
const Kind = "RolloutGroup"

// Resource is where the API server keeps RolloutGroups.
var Resource = schema.GroupVersionResource{Group: "echelon.dev", Version: "v1", Resource: "rolloutgroups"}

// Object is a RolloutGroup as the API server has it. The CRD describes each field.
type Object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Spec   `json:"spec,omitzero"`
	Status            Status `json:"status,omitzero"`
}

// Spec is the spec of a RolloutGroup. An approval covers its JSON, so a new field has to be left out while it is unset.
type Spec struct {
	Selector    *metav1.LabelSelector `json:"selector,omitempty"`
	Defaults    Defaults              `json:"defaults,omitzero"`
	TopologyKey string                `json:"topologyKey,omitempty"`
	Quorum      bool                  `json:"quorum,omitempty"`
	Checks      CheckSpecs            `json:"checks,omitzero"`
}

// Defaults are settings for the workloads that do not carry them.
type Defaults struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// CheckSpecs holds the four checks.
type CheckSpecs struct {
	SafeToStop *CheckSpec `json:"safeToStop,omitempty"`
	CaughtUp   *CheckSpec `json:"caughtUp,omitempty"`
	IsLeader   *CheckSpec `json:"isLeader,omitempty"`
	StepDown   *CheckSpec `json:"stepDown,omitempty"`
}

// CheckSpec is one check, as it is written.
type CheckSpec struct {
	HTTP    *HTTP  `json:"http,omitempty"`
	Exec    *Exec  `json:"exec,omitempty"`
	Query   string `json:"query,omitempty"`
	Expect  Expect `json:"expect,omitzero"`
	From    string `json:"from,omitempty"`
	Timeout string `json:"timeout,omitempty"`
}

// HTTP is a request to a pod's IP.
type HTTP struct {
	Port       intstr.IntOrString `json:"port"`
	Path       string             `json:"path,omitempty"`
	Method     string             `json:"method,omitempty"`
	Scheme     string             `json:"scheme,omitempty"`
	Headers    map[string]string  `json:"headers,omitempty"`
	Body       string             `json:"body,omitempty"`
	SecretName string             `json:"secretName,omitempty"`
}

// Exec is a command that runs in a pod, with no shell.
type Exec struct {
	Container string   `json:"container,omitempty"`
	Command   []string `json:"command"`
}

// Expect says which reply is a yes.
type Expect struct {
	// Status is one number or a list of them.
	Status json.RawMessage `json:"status,omitempty"`
	Body   string          `json:"body,omitempty"`
}

// Status is the status of a RolloutGroup.
type Status struct {
	ObservedGeneration int64              `json:"observedGeneration"`
	State              string             `json:"state,omitempty"`
	Replicas           int                `json:"replicas"`
	Ready              int                `json:"ready"`
	Updated            int                `json:"updated"`
	Zones              []ZoneStatus       `json:"zones,omitempty"`
	History            []Operation        `json:"history,omitempty"`
	Conditions         []metav1.Condition `json:"conditions,omitempty"`
}

// ZoneStatus counts the pods of one workload.
type ZoneStatus struct {
	Name     string `json:"name"`
	Replicas int    `json:"replicas"`
	Ready    int    `json:"ready"`
	Updated  int    `json:"updated"`
	Revision string `json:"revision,omitempty"`
}

// Operation is a series of changes that ended with the group in the state Settled.
type Operation struct {
	Summary   string           `json:"summary"`
	Began     metav1.Time      `json:"began"`
	Ended     metav1.Time      `json:"ended"`
	Revisions []RevisionChange `json:"revisions,omitempty"`
}

// RevisionChange says which revision an operation took a workload from, and to which.
type RevisionChange struct {
	Zone string `json:"zone"`
	From string `json:"from"`
	To   string `json:"to"`
}

// The types of the conditions, as kstatus reads them.
const (
	ConditionReady       = "Ready"
	ConditionReconciling = "Reconciling"
	ConditionStalled     = "Stalled"
)
