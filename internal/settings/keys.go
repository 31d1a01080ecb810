package settings

// The labels and annotations that Echelon reads or writes.
const (
	KeyGroup          = "rollout-group"
	KeyMaxUnavailable = "rollout-max-unavailable"
	KeyPaused         = "grafana.com/rollout-paused"

	KeyLeader        = "grafana.com/rollout-downscale-leader"
	KeyAwaitLeader   = "grafana.com/rollout-upscale-only-when-leader-ready"
	KeyZonePause     = "grafana.com/min-time-between-zones-downscale"
	KeyLastDownscale = "grafana.com/last-downscale"
	KeyForce         = "grafana.com/rollout-force-replicas"

	KeyMirrorName       = "grafana.com/rollout-mirror-replicas-from-resource-name"
	KeyMirrorKind       = "grafana.com/rollout-mirror-replicas-from-resource-kind"
	KeyMirrorAPIVersion = "grafana.com/rollout-mirror-replicas-from-resource-api-version"
	KeyWriteBack        = "grafana.com/rollout-mirror-replicas-from-resource-write-back"
	KeyDelay            = "grafana.com/rollout-delayed-downscale"
	KeyDelayURL         = "grafana.com/rollout-prepare-delayed-downscale-url"

	KeyPrepare     = "grafana.com/prepare-downscale"
	KeyPreparePath = "grafana.com/prepare-downscale-http-path"
	KeyPreparePort = "grafana.com/prepare-downscale-http-port"
	KeyNoDownscale = "grafana.com/no-downscale"

	KeyShare           = "echelon.dev/mirror-share"
	KeyRatio           = "echelon.dev/mirror-ratio"
	KeyMinReplicas     = "echelon.dev/min-replicas"
	KeyMaxReplicas     = "echelon.dev/max-replicas"
	KeyUpStep          = "echelon.dev/max-upscale-step"
	KeyDownStep        = "echelon.dev/max-downscale-step"
	KeyOwner           = "echelon.dev/replicas-owner"
	KeyDecommissionURL = "echelon.dev/decommission-url"
	KeyAfterUpscaleURL = "echelon.dev/after-upscale-url"
	KeyDesired         = "echelon.dev/desired-replicas"
	KeyDesiredReserved = "echelon.dev/desired-reserve-ordinals"

	KeyBatches          = "echelon.dev/rollout-batches"
	KeyPartition        = "echelon.dev/rollout-partition"
	KeyOrder            = "echelon.dev/rollout-order"
	KeyLast             = "echelon.dev/rollout-last"
	KeySoak             = "echelon.dev/zone-soak"
	KeyHealthQuery      = "echelon.dev/health-query"
	KeyBeforeRestartURL = "echelon.dev/before-restart-url"
	KeyAfterRestartURL  = "echelon.dev/after-restart-url"
	KeyWindow           = "echelon.dev/rollout-window"
	KeyProgressDeadline = "echelon.dev/progress-deadline"
	KeyPromote          = "echelon.dev/promote"
	KeyInPlace          = "echelon.dev/update-in-place"

	KeyClusters      = "echelon.dev/clusters"
	KeyMirrorCluster = "echelon.dev/mirror-cluster"

	KeyForget      = "echelon.dev/forget"
	KeyVerifyPeers = "echelon.dev/verify-peers"

	KeyVolumeSize  = "echelon.dev/volume-size"
	KeyGrowVolumes = "echelon.dev/grow-volumes"

	// KeyMarker is not a setting. It has its own prefix, so that older releases do not report it as an unknown key.
	KeyMarker = "state.echelon.dev/ledger"
	// KeyMountedBy is where Echelon notes, on a claim that it grows, the UID of the pod that has the claim.
	KeyMountedBy = "state.echelon.dev/mounted-by"

	KeyNoDelete     = "echelon.dev/no-delete"     // on any object
	KeyGuardDeletes = "echelon.dev/guard-deletes" // on budgets and RolloutGroups

	KeyReadyTime = "grafana.com/ready-time"   // on pods
	KeyUpdate    = "state.echelon.dev/update" // on pods
)

// Effect is what a mistake in a setting blocks.
type Effect uint8

const (
	// BlocksScaling keeps Echelon from changing the workload's replicas.
	BlocksScaling Effect = 1 << iota
	// BlocksDownscale refuses every decrease of the workload's replicas, whoever asks.
	BlocksDownscale
	// BlocksRollout keeps Echelon from restarting the workload's pods.
	BlocksRollout
	// BlocksWaves keeps every running pod of the group from being restarted, since a gate is unknown.
	BlocksWaves
	// BlocksVolumes keeps the volumes of the workload, and of the zones that come after it, from growing.
	BlocksVolumes
	// BlocksNothing is for a mistake that has a safe interpretation.
	BlocksNothing Effect = 0
)

type place string

const (
	label      place = "label"
	annotation place = "annotation"
)

func (where place) withArticle() string {
	if where == label {
		return "a label"
	}
	return "an annotation"
}

// setting says where a key belongs, and what is blocked when it is misplaced, misspelt or has a bad value.
type setting struct {
	place  place
	blocks Effect
}

var known = map[string]setting{
	KeyGroup:          {label, BlocksScaling},
	KeyMaxUnavailable: {annotation, BlocksNothing},
	KeyPaused:         {annotation, BlocksRollout},

	KeyLeader:        {annotation, BlocksScaling},
	KeyAwaitLeader:   {annotation, BlocksScaling},
	KeyZonePause:     {label, BlocksScaling},
	KeyLastDownscale: {annotation, BlocksNothing},
	KeyForce:         {annotation, BlocksScaling},

	KeyMirrorName:       {annotation, BlocksScaling},
	KeyMirrorKind:       {annotation, BlocksScaling},
	KeyMirrorAPIVersion: {annotation, BlocksScaling},
	KeyWriteBack:        {annotation, BlocksNothing},
	KeyDelay:            {annotation, BlocksScaling},
	KeyDelayURL:         {annotation, BlocksScaling},

	KeyPrepare:     {label, BlocksScaling | BlocksDownscale},
	KeyPreparePath: {annotation, BlocksNothing}, // prepareURL blocks downscales if it is missing
	KeyPreparePort: {annotation, BlocksNothing},
	KeyNoDownscale: {label, BlocksScaling | BlocksDownscale},

	KeyShare:           {annotation, BlocksScaling},
	KeyRatio:           {annotation, BlocksScaling},
	KeyMinReplicas:     {annotation, BlocksScaling},
	KeyMaxReplicas:     {annotation, BlocksScaling},
	KeyUpStep:          {annotation, BlocksScaling},
	KeyDownStep:        {annotation, BlocksScaling},
	KeyOwner:           {annotation, BlocksNothing},
	KeyDecommissionURL: {annotation, BlocksScaling},
	KeyAfterUpscaleURL: {annotation, BlocksScaling},
	KeyDesired:         {annotation, BlocksScaling},
	KeyDesiredReserved: {annotation, BlocksScaling},

	KeyBatches:          {annotation, BlocksWaves},
	KeyPartition:        {annotation, BlocksWaves},
	KeyOrder:            {annotation, BlocksWaves},
	KeyLast:             {annotation, BlocksWaves},
	KeySoak:             {annotation, BlocksWaves},
	KeyHealthQuery:      {annotation, BlocksWaves},
	KeyBeforeRestartURL: {annotation, BlocksWaves},
	KeyAfterRestartURL:  {annotation, BlocksWaves},
	KeyWindow:           {annotation, BlocksWaves},
	KeyProgressDeadline: {annotation, BlocksNothing},
	KeyPromote:          {annotation, BlocksNothing},
	KeyInPlace:          {annotation, BlocksWaves},

	KeyClusters:      {annotation, BlocksScaling | BlocksDownscale},
	KeyMirrorCluster: {annotation, BlocksScaling},

	KeyForget:      {annotation, BlocksNothing},
	KeyVerifyPeers: {annotation, BlocksNothing},

	KeyVolumeSize:  {annotation, BlocksVolumes},
	KeyGrowVolumes: {annotation, BlocksNothing},

	KeyNoDelete:     {label, BlocksNothing},
	KeyGuardDeletes: {label, BlocksNothing},
}
