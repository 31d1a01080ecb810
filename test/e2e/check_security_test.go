package e2e

import (
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"echelon.dev/echelon/internal/cli"
	"echelon.dev/echelon/internal/reason"
	bed "echelon.dev/echelon/test/testbed"
)

const (
	// No output of Echelon may contain these two.
	privateLogin = "private-login-7f3a9c"
	privateBody  = "private-reply-4be2d8"

	withExecAndSecrets = "{rolloutGroups: {exec: true, secrets: [login]}, log: {level: debug}}"

	unapproved = "need a spec that Echelon's webhook has approved"

	httpCheck  = `{http: {port: admin, path: /safe}}`
	execCheck  = `{exec: {container: app, command: [/safe]}}`
	loginCheck = `{http: {port: admin, path: /safe, secretName: login}}`
)

func createLogin(n *bed.Namespace) {
	n.Kubectl("create", "secret", "generic", "login", "--from-literal=token="+privateLogin)
}

// authorPermissions are those that some spec needs, by the words in which a refusal names them.
var authorPermissions = map[string]authorizationv1.ResourceAttributes{
	"patch statefulsets": {Verb: "patch", Group: "apps", Resource: "statefulsets"},
	"get pods/proxy":     {Verb: "get", Resource: "pods/proxy"},
	"create pods/proxy":  {Verb: "create", Resource: "pods/proxy"},
	"create pods/exec":   {Verb: "create", Resource: "pods/exec"},
	"get secrets":        {Verb: "get", Resource: "secrets", Name: "login"},
}

// author returns a user who may write RolloutGroups, and who has all of authorPermissions but one, or all for "".
func author(n *bed.Namespace, lacking string) (user string) {
	n.T.Helper()
	user = strings.NewReplacer(" ", "-", "/", "-").Replace("author " + lacking)
	role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: user}, Rules: []rbacv1.PolicyRule{
		{Verbs: []string{"*"}, APIGroups: []string{"echelon.dev"}, Resources: []string{"rolloutgroups"}},
	}}
	for name, p := range authorPermissions {
		if name != lacking {
			role.Rules = append(role.Rules, rbacv1.PolicyRule{
				Verbs: []string{p.Verb}, APIGroups: []string{p.Group}, Resources: []string{p.Resource},
				ResourceNames: strings.Fields(p.Name),
			})
		}
	}
	_, err := n.Kube.RbacV1().Roles(n.Name).Create(n.T.Context(), role, metav1.CreateOptions{})
	require.NoError(n.T, err)
	n.Kubectl("create", "rolebinding", user, "--role="+user, "--user="+user)
	awaitRole(n, user, user)
	return user
}

func approvalOf(n *bed.Namespace, group string) (*corev1.ConfigMap, error) {
	return n.Kube.CoreV1().ConfigMaps(n.Name).Get(n.T.Context(), "echelon-"+group+".approval", metav1.GetOptions{})
}

func TestAnAuthorNeedsEachPermissionThatASpecUses(t *testing.T) {
	n := namespace(t)
	runChart(t, n, withExecAndSecrets)
	permitted := author(n, "")
	for lacking, spec := range map[string]string{
		"patch statefulsets": "quorum: true",
		"get pods/proxy":     safeToStop(httpCheck),
		"create pods/proxy":  safeToStop(`{http: {port: admin, method: POST}}`),
		"create pods/exec":   safeToStop(execCheck),
		"get secrets":        safeToStop(loginCheck),
	} {
		user := author(n, lacking)
		group := n.RolloutGroup(user)
		err := group.As(user).TryCreate(spec)
		require.True(t, apierrors.IsForbidden(err), "%s: %v", lacking, err)
		require.ErrorContains(t, err, strings.TrimSuffix(authorPermissions[lacking].Resource, "s"))
		require.NoError(t, group.As(permitted).TryCreate(spec, metav1.DryRunAll))
		_, err = approvalOf(n, group.Name)
		require.True(t, apierrors.IsNotFound(err), "neither a refusal nor a dry run approves: %v", err)

		group.As(permitted).Create(spec)
		err = group.As(user).Patch(bed.Nested("spec.selector.matchLabels.app", "another"))
		require.True(t, apierrors.IsForbidden(err), "%s, for a change of someone else's spec: %v", lacking, err)
		require.NoError(t, group.As(user).Patch(bed.Nested("metadata.labels.team", "db")), "the spec stays as it is")
	}
	err := n.RolloutGroup("db").As(permitted).TryCreate(safeToStop(`{http: {port: admin, secretName: another}}`))
	require.True(t, apierrors.IsForbidden(err), "the permission is for one Secret: %v", err)
}

func TestExecAndSecretsWorkOnlyInASpecThatTheWebhookApproved(t *testing.T) {
	n := namespace(t)
	createLogin(n)
	// These groups have no selector, so that their specs can be the same.
	members := func(name string) *bed.Members { return n.Members(name, 3, bed.Label("rollout-group", name)) }
	spec := func(check string) string {
		return "{selector: null, quorum: true, checks: {safeToStop: " + check + "}}"
	}
	sets := map[string]*bed.Members{"exec": members("exec"), "secret": members("secret"), "forged": members("forged")}
	n.ServeExec(slices.Collect(maps.Values(sets))...)
	for name, check := range map[string]string{"exec": execCheck, "secret": loginCheck, "forged": execCheck} {
		n.RolloutGroup(name).Create(spec(check))
	}
	n.RolloutGroup("invalid").Create(safeToStop(`{http: {port: admin}, expect: {body: (}}`))
	runChart(t, n, withExecAndSecrets)

	approvedOnlyByAPermittedUser := func(name, lacking string) func(*bed.Namespace) {
		return func(n *bed.Namespace) {
			t := n.T
			m, group := sets[name], n.RolloutGroup(name)
			require.NoError(t, group.As(author(n, lacking)).Patch(bed.Nested("metadata.labels.touched", "once")))
			requireHeld(t, m, group, reason.CheckFailed, unapproved)
			require.Error(t, n.Evict(m.Pod(0)))
			require.Empty(t, m.Calls("/safe"))
			require.NoError(t, group.Patch(bed.Nested("metadata.labels.touched", "twice")))
			bed.Await(t, "the rollout completes", m.Zones().On("app:v2"))
			require.Len(t, m.Asked("/safe"), 3)
		}
	}
	inParallel(t, n, map[string]func(*bed.Namespace){
		"exec":       approvedOnlyByAPermittedUser("exec", "create pods/exec"),
		"secretName": approvedOnlyByAPermittedUser("secret", "get secrets"),
		"another group's approval": func(n *bed.Namespace) {
			t := n.T
			n.RolloutGroup("original").Create(spec(execCheck))
			approval, err := approvalOf(n, "original")
			require.NoError(t, err)
			approval.ObjectMeta = metav1.ObjectMeta{Name: "echelon-forged.approval", Labels: approval.Labels}
			_, err = n.Kube.CoreV1().ConfigMaps(n.Name).Create(t.Context(), approval, metav1.CreateOptions{})
			require.NoError(t, err)
			group := n.RolloutGroup("forged")
			requireHeld(t, sets["forged"], group, reason.CheckFailed, unapproved)
			require.Error(t, n.Evict(sets["forged"].Pod(0)))
		},
		"a spec that cannot be parsed": func(n *bed.Namespace) {
			t := n.T
			m, group := n.Members("invalid", 3), n.RolloutGroup("invalid")
			status := requireHeld(t, m, group, reason.InvalidRolloutGroup, "body")
			require.True(t, status.Is("Stalled"))
		},
	})
	require.Empty(t, sets["forged"].Calls("/safe"))

	t.Log("an approval does not cover a change that the webhook did not see")
	m, group := sets["exec"], n.RolloutGroup("exec")
	n.Kubectl("delete", "validatingwebhookconfiguration", "echelon."+n.Name)
	bed.Await(t, "the webhook is gone", func() bool {
		return n.RolloutGroup("probe").TryCreate("selector: {matchLabels: {}}", metav1.DryRunAll) == nil
	})
	require.NoError(t, group.Patch(bed.Nested("spec.checks.safeToStop.exec.command", []string{"/changed"})))
	group.Await("is seen again", func(bed.GroupStatus) bool { return true })
	m.Zones().Deploy("app:v3")
	group.AwaitCause(unapproved)
	require.Empty(t, m.Calls("/changed"))
}

// rawReply answers with bytes that need not be HTTP.
func rawReply(text string) bed.Handler {
	return func(_ int, w http.ResponseWriter, _ *http.Request) {
		if connection, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(connection, text)
			_ = connection.Close()
		}
	}
}

func TestABadReplyHoldsItsGroupAloneAndIsNeverShown(t *testing.T) {
	n := namespace(t)
	createLogin(n)
	operator := runChart(t, n, withExecAndSecrets)

	echo := func(_ int, w http.ResponseWriter, r *http.Request) {
		http.Error(w, privateBody+r.Header.Get("Authorization"), http.StatusInternalServerError)
	}
	redirect := func(_ int, w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "/elsewhere?"+privateBody, http.StatusFound)
	}
	held := func(name, check string, code reason.Code, handler bed.Handler) func(*bed.Namespace) {
		return func(n *bed.Namespace) {
			t := n.T
			m := n.Members(name, 3)
			m.Handle("/safe", handler)
			if check == execCheck {
				n.ServeExec(m)
			}
			group := n.RolloutGroup(name).Create(safeToStop(check))
			group.AwaitReady()
			requireHeld(t, m, group, code, "the check safeToStop")
			bed.Await(t, "the pod is asked", func() bool { return len(m.Calls("/safe")) > 0 })
			denial := n.Evict(m.Pod(2))
			require.True(t, apierrors.IsTooManyRequests(denial), "%v", denial)
			requireNothingPrivate(t, "a denial", denial.Error())
			require.Empty(t, m.Calls("/elsewhere"))
			if check == loginCheck {
				require.Equal(t, "Bearer "+privateLogin, m.Calls("/safe")[0].Header.Get("Authorization"))
			}
		}
	}
	inParallel(t, n, map[string]func(*bed.Namespace){
		"an error that echoes the token": held("echo", loginCheck, reason.CheckFailed, echo),
		"a command that fails":           held("exec", execCheck, reason.BeforeRestart, echo),
		"a redirect":                     held("redirect", loginCheck, reason.CheckFailed, redirect),
		"a redirect that is no URL": held("location", httpCheck, reason.CheckFailed,
			rawReply("HTTP/1.1 302 Found\r\nLocation: %"+privateBody+"\r\n\r\n")),
		"a reply that is not HTTP": held("garbled", httpCheck, reason.CheckFailed, rawReply(privateBody+"\r\n\r\n")),
		"a reply without an end":   anEndlessReplyIsCutOff,
		"no reply":                 aHangingCheckDelaysNoOtherGroup,
	})

	_, page := operator.Get("/status.json")
	_, metrics := operator.Get("/metrics")
	for place, text := range map[string]string{
		"the objects": n.Kubectl("get", "rolloutgroups,statefulsets,pods,events,configmaps", "-o=json"),
		"the log":     operator.Log(),
		"the page":    page,
		"the metrics": metrics,
		"the plugin":  plugin(n, cli.ExitYes, "status", "-o=json"),
	} {
		require.Contains(t, text, "garbled", place)
		requireNothingPrivate(t, place, text)
	}
}

func requireNothingPrivate(t bed.T, place, text string) {
	t.Helper()
	for line := range strings.Lines(text) {
		for _, private := range []string{privateBody, privateLogin, base64.StdEncoding.EncodeToString([]byte(privateLogin))} {
			require.NotContains(t, line, private, place)
		}
	}
}

func anEndlessReplyIsCutOff(n *bed.Namespace) {
	t := n.T
	// Besides the 1 MiB that Echelon reads, the sockets' buffers take a few.
	const mebibyte, tooMuch = 1 << 20, 64
	m := n.Members("endless", 3)
	var cutOff atomic.Bool
	m.Handle("/safe", func(_ int, w http.ResponseWriter, _ *http.Request) {
		filler := privateBody + strings.Repeat(".", mebibyte)
		for range tooMuch {
			if _, err := fmt.Fprint(w, filler, "healthy"); err != nil {
				cutOff.Store(true)
				return
			}
		}
		assert.Fail(t, "Echelon has read the whole reply")
	})
	group := n.RolloutGroup("endless").Create(safeToStop(`{http: {port: admin, path: /safe}, expect: {body: healthy}}`))
	group.AwaitReady()
	requireHeld(t, m, group, reason.CheckFailed, "the check safeToStop")
	bed.Await(t, "Echelon hangs up", cutOff.Load)
}

func aHangingCheckDelaysNoOtherGroup(n *bed.Namespace) {
	t := n.T
	hanging, other := n.Members("hanging", 3), n.Members("prompt", 3)
	var hangingCalls atomic.Int32
	var askedMeanwhile atomic.Bool
	hanging.Handle("/safe", func(_ int, _ http.ResponseWriter, r *http.Request) {
		hangingCalls.Add(1)
		defer hangingCalls.Add(-1)
		<-r.Context().Done()
	})
	other.Handle("/safe", func(int, http.ResponseWriter, *http.Request) {
		if hangingCalls.Load() > 0 {
			askedMeanwhile.Store(true)
		}
	})
	n.RolloutGroup("prompt").Create(safeToStop(httpCheck)).AwaitReady()
	group := n.RolloutGroup("hanging").Create(safeToStop(`{http: {port: admin, path: /safe}, timeout: 30s}`))
	group.AwaitReady()
	hanging.Zones().Deploy("app:v2")
	bed.Await(t, "a check hangs", func() bool { return len(hanging.Calls("/safe")) > 0 })

	other.Zones().Deploy("app:v2")
	bed.Await(t, "the other group's rollout completes", other.Zones().On("app:v2"))
	require.True(t, askedMeanwhile.Load(), "its checks ran while the other one hung")
	require.NoError(t, group.Patch(bed.Nested("spec.checks.safeToStop.timeout", "1s")))
	hanging.AwaitEvent(reason.CheckFailed, "1s")
	require.True(t, hanging.Zones().On("app:v1")())
}
