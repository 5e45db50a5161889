package faultinjection

import (
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/gpuclaim/gpuclaim/test/environment"
	"github.com/gpuclaim/gpuclaim/test/fake/apiserver"
)

// requestSpec is a request template. $UID, $VERSION and $CONTINUE expand to the latest values in a response, and $OLD
// to the previous resourceVersion.
type requestSpec struct{ method, target, body string }

func listRequestSpecs() []requestSpec {
	const (
		get, post, put, patch, remove = http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete

		claimPath = claimsPath + "/a"
		locksPath = "/apis/gpuclaim.dev/v1alpha1/gpuinstancelocks"
	)
	claim := func(metadata string) string {
		return `{"apiVersion":"karpenter.sh/v1","kind":"NodeClaim","metadata":{` + metadata + `},"status":{"nodeName":"ignored"},
			"spec":{"nodeClassRef":{"group":"example.com","kind":"Other","name":"other"},"requirements":[]}}`
	}
	pod := func(name, node string) string {
		return `{"metadata":{"name":"` + name + `"},"spec":{"nodeName":"` + node + `","containers":[{"name":"main","image":"none"}]}}`
	}
	eviction := func(uid string) string {
		return `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"p"},"deleteOptions":{"preconditions":{"uid":"` + uid + `"}}}`
	}
	budgetedPod := func(name string) string {
		return strings.Replace(pod(name, "n"), `"metadata":{`, `"metadata":{"labels":{"app":"budgeted"},`, 1)
	}
	budget := func(name string) string {
		return `{"metadata":{"name":"` + name + `"},"spec":{"minAvailable":1,"selector":{"matchLabels":{"app":"budgeted"}}}}`
	}
	evict := func(name string) requestSpec {
		return requestSpec{post, podsPath + "/" + name + "/eviction", `{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"` + name + `"}}`}
	}
	binding := `{"apiVersion":"v1","kind":"Binding","metadata":{"name":"t"},"target":{"kind":"Node","name":"o"}}`
	lock := `{"apiVersion":"gpuclaim.dev/v1alpha1","kind":"GPUInstanceLock","metadata":{"name":"i-1"},"spec":{"state":"Bound","since":"2027-01-01T00:00:00Z"}}`
	return []requestSpec{
		// Creation, and compare-and-set.
		{get, claimPath, ""},
		{patch, claimPath, `{"metadata":{"labels":{"x":"1"}}}`},
		{post, claimsPath, claim(`"name":"a","labels":{"x":"1"}`)},
		{post, claimsPath, claim(`"name":"a"`)},
		{patch, claimPath, `{"metadata":{"resourceVersion":"$VERSION","labels":{"x":null,"y":"2"},"finalizers":["example.com/one"]}}`},
		{patch, claimPath, `{"metadata":{"resourceVersion":"$OLD","labels":{"z":"3"}}}`},
		{patch, claimPath, `{"metadata":{"resourceVersion":"$VERSION","labels":{"y":"2"}}}`},
		// The status subresource is written separately, and a replace preserves it.
		{patch, claimPath, `{"status":{"nodeName":"ignored"}}`},
		{patch, claimPath + "/status", `{"metadata":{"resourceVersion":"$VERSION","labels":{"z":"3"}},"status":{"nodeName":"n"}}`},
		{patch, claimPath + "/status", `{"metadata":{"resourceVersion":"$OLD"},"status":{"nodeName":"m"}}`},
		{put, claimPath, claim(`"name":"a","resourceVersion":"$OLD"`)},
		{put, claimPath, claim(`"name":"a","resourceVersion":"$VERSION"`)},
		// Deletion, preconditions and finalizers.
		{patch, claimPath, `{"metadata":{"finalizers":["example.com/one"]}}`},
		{remove, claimPath, `{"preconditions":{"uid":"another"}}`},
		{remove, claimPath, `{"preconditions":{"uid":"$UID","resourceVersion":"$OLD"}}`},
		{remove, claimPath, `{"preconditions":{"uid":"$UID","resourceVersion":"$VERSION"}}`},
		{get, claimPath, ""},
		{patch, claimPath, `{"metadata":{"finalizers":["example.com/one","example.com/two"]}}`},
		{patch, claimPath, `{"metadata":{"labels":{"x":"1"}}}`},
		{patch, claimPath, `{"metadata":{"finalizers":null}}`},
		{get, claimPath, ""},
		{remove, claimPath, ""},
		// An object that is recreated with the same name rejects the previous resourceVersion.
		{post, claimsPath, claim(`"name":"a","labels":{"x":"1"}`)},
		{patch, claimPath, `{"metadata":{"resourceVersion":"$OLD","labels":{"z":"3"}}}`},
		// Selectors, and pagination over a consistent snapshot.
		{post, claimsPath, claim(`"name":"c","labels":{"x":"2"}`)},
		{post, claimsPath, claim(`"name":"b"`)},
		{get, claimsPath + "?labelSelector=" + url.QueryEscape("x in (2,3)"), ""},
		{get, claimsPath + "?labelSelector=" + url.QueryEscape("!x"), ""},
		{get, claimsPath + "?limit=2", ""},
		{remove, claimsPath + "/c", ""},
		{get, claimsPath + "?limit=2&continue=$CONTINUE", ""},
		{get, claimsPath, ""},
		// A kind without a status subresource.
		{post, locksPath, lock},
		{patch, locksPath + "/i-1", `{"metadata":{"resourceVersion":"$VERSION"},"spec":{"state":"Terminating"}}`},
		{patch, locksPath + "/i-1", `{"metadata":{"resourceVersion":"$OLD"},"spec":{"state":"Released"}}`},
		// An evicted pod exists until its kubelet deletes it.
		{post, podsPath, pod("q", "m")},
		{post, podsPath, pod("p", "n")},
		{get, "/api/v1/pods?fieldSelector=" + url.QueryEscape("spec.nodeName=n"), ""},
		{post, podsPath + "/p/eviction", eviction("another")},
		{post, podsPath + "/p/eviction", eviction("$UID")},
		{get, podsPath + "/p", ""},
		{remove, podsPath + "/p", `{"gracePeriodSeconds":0}`},
		{get, podsPath + "/p", ""},
		// A disruption budget applies only to running pods that it selects.
		{post, budgetsPath, budget("first")},
		{post, podsPath, budgetedPod("pending")},
		evict("pending"),
		{patch, podsPath + "/q/status", runningPodStatus},
		evict("q"),
		{post, podsPath, budgetedPod("r")},
		{patch, podsPath + "/r/status", runningPodStatus},
		{post, podsPath, budgetedPod("s")},
		{patch, podsPath + "/s/status", runningPodStatus},
		// A budget rejects evictions until its status is current and allows a disruption. Each eviction consumes one.
		{patch, budgetsPath + "/first/status", `{"status":{"disruptionsAllowed":1}}`},
		evict("r"),
		{patch, budgetsPath + "/first/status", `{"status":{"observedGeneration":1}}`},
		evict("r"),
		{get, podsPath + "/r", ""},
		{get, budgetsPath + "/first", ""},
		evict("s"),
		{get, podsPath + "/s", ""},
		evict("r"),
		// Two budgets for one pod are an error.
		{post, budgetsPath, budget("second")},
		evict("s"),
		{remove, budgetsPath + "/first", ""},
		{remove, budgetsPath + "/second", ""},
		evict("s"),
		// A new pod is Pending, and binds once. An unbound or finished pod has no grace period.
		{post, podsPath, pod("t", "")},
		{post, podsPath, pod("u", "")},
		{get, "/api/v1/pods?fieldSelector=" + url.QueryEscape("spec.nodeName=,status.phase=Pending"), ""},
		{post, podsPath + "/t/binding", binding},
		{post, podsPath + "/t/binding", binding},
		{get, "/api/v1/pods?fieldSelector=" + url.QueryEscape("spec.nodeName=o,status.phase!=Succeeded"), ""},
		{patch, podsPath + "/t/status", `{"status":{"phase":"Succeeded"}}`},
		{get, "/api/v1/pods?fieldSelector=" + url.QueryEscape("spec.nodeName=o,status.phase!=Succeeded"), ""},
		{remove, podsPath + "/t", ""},
		{get, podsPath + "/t", ""},
		{remove, podsPath + "/u", ""},
		{get, podsPath + "/u", ""},
		// A kind with no objects has an empty list.
		{get, "/apis/resource.k8s.io/v1/resourceclaims", ""},
		// An orphaning deletion adds a finalizer for the garbage collector.
		{remove, claimsPath + "/b", `{"propagationPolicy":"Orphan"}`},
		{get, claimsPath + "/b", ""},
		{patch, claimsPath + "/b", `{"metadata":{"finalizers":null}}`},
		{get, claimsPath + "/b", ""},
	}
}

// responseSummary has the fields of a response that the functions read.
type responseSummary struct {
	Code                                   int
	Reason, Name, NodeName                 string
	Labels                                 map[string]string
	Finalizers, Items                      []string
	Generation                             int64
	IsDeleting, HasNewVersion, HasNextPage bool
	DisruptionsAllowed                     int
	// IsBlockedByBudget and HasMultipleBudgets are the two ways in which budgets reject an eviction.
	IsBlockedByBudget, HasMultipleBudgets bool
}

func sendRequests(t *testing.T, send func(requestSpec) apiserver.Response) (summaries []responseSummary) {
	var uid, version, previousVersion, continueToken string
	for _, spec := range listRequestSpecs() {
		expandVariables := strings.NewReplacer("$UID", uid, "$VERSION", version, "$OLD", previousVersion, "$CONTINUE", continueToken).Replace
		response := send(requestSpec{spec.method, expandVariables(spec.target), expandVariables(spec.body)})
		var body struct {
			Reason   string
			Message  string
			Details  metav1.StatusDetails
			Metadata struct {
				metav1.ObjectMeta
				Continue string
			}
			Status json.RawMessage
			Items  []metav1.PartialObjectMetadata
		}
		require.NoError(t, json.Unmarshal(response.Body, &body))
		meta := body.Metadata
		actual := responseSummary{Code: response.Code, Reason: body.Reason, HasNextPage: meta.Continue != ""}
		actual.IsBlockedByBudget = len(body.Details.Causes) > 0 && body.Details.Causes[0].Type == policyv1.DisruptionBudgetCause
		actual.HasMultipleBudgets = strings.Contains(body.Message, "more than one PodDisruptionBudget")
		for _, item := range body.Items {
			actual.Items = append(actual.Items, item.Name)
		}
		if actual.HasNextPage {
			continueToken = url.QueryEscape(meta.Continue)
		}
		if meta.UID != "" && spec.method != http.MethodDelete { // The functions ignore the response body of a deletion.
			var status struct {
				NodeName           string
				DisruptionsAllowed int
			}
			if body.Status != nil {
				require.NoError(t, json.Unmarshal(body.Status, &status))
			}
			actual.Name = meta.Name
			actual.NodeName = status.NodeName
			actual.Labels = meta.Labels
			actual.Finalizers = meta.Finalizers
			actual.DisruptionsAllowed = status.DisruptionsAllowed
			actual.Generation = meta.Generation
			actual.IsDeleting = meta.DeletionTimestamp != nil
			actual.HasNewVersion = meta.ResourceVersion != version
			if actual.HasNewVersion {
				uid = string(meta.UID)
				previousVersion = version
				version = meta.ResourceVersion
			}
		}
		summaries = append(summaries, actual)
	}
	return summaries
}

func TestFakeAPIServerResponsesMatchRealAPIServer(t *testing.T) {
	config := suite.StartWithFakeClock(t, environment.Options{NoNodes: true, NoDefaultClass: true, DropEvents: true}).Cluster.Config
	client, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	expected := sendRequests(t, func(spec requestSpec) apiserver.Response {
		request, err := http.NewRequestWithContext(t.Context(), spec.method, strings.TrimSuffix(config.Host, "/")+spec.target, strings.NewReader(spec.body))
		require.NoError(t, err)
		request.Header.Set("Content-Type", "application/json")
		if spec.method == http.MethodPatch {
			request.Header.Set("Content-Type", "application/merge-patch+json")
		}
		response, err := client.Do(request)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		return apiserver.Response{Code: response.StatusCode, Body: body}
	})

	server := &apiserver.Server{}
	actual := sendRequests(t, func(spec requestSpec) apiserver.Response {
		return server.Do(apiserver.Request{User: adminUser, Method: spec.method, Target: spec.target, Body: []byte(spec.body)})
	})
	for i, spec := range listRequestSpecs() {
		assert.Equal(t, expected[i], actual[i], "request %d: %v", i, spec)
	}
}
