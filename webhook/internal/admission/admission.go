// Package admission answers the API server's calls about pods and their templates, from the inventory alone.
//
// It has no client, so a call can neither wait for the API server nor write to it. Whatever should
// follow from a call is handed to a [Recorder] or a [Warner], which work in the background.
package admission

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/inventory"
	"github.com/imagevault/imagevault/internal/policy"
	"github.com/imagevault/imagevault/internal/verdict"
	"github.com/imagevault/imagevault/internal/webhookconfig"
)

// maxReviewBytes leaves room for two versions of the largest object that the API server accepts.
const maxReviewBytes = 7 << 20

// Recorder is told which images pods and templates ask for. It must not block.
type Recorder interface {
	Requested(image *inventory.Image, store string, request imagestate.Request)
}

// Warner is told of pods that were admitted under Warn and that Enforce would have denied. It must not
// block. Owner is the pod's controller, or nil.
type Warner interface {
	WouldDeny(policy string, pod *inventory.Pod, owner *metav1.OwnerReference, blocking []verdict.Finding)
}

// Config is everything that admission can reach.
type Config struct {
	Inventory *inventory.Inventory
	// Ready returns an error while the inventory is incomplete.
	Ready    func() error
	Recorder Recorder
	Warner   Warner
	// Draining is closed a moment before the server stops.
	Draining <-chan struct{}
	Metrics  prometheus.Registerer
	Log      logr.Logger
}

const (
	loggedPerSecond = 1
	loggedAtOnce    = 50
)

// Handler serves the webhook's paths.
type Handler struct {
	Config
	metrics *metrics
	// logLimit bounds the decisions that are logged, because a controller that retries can cause any number of them.
	logLimit *rate.Limiter
	// replica tells this one's answers to probes from those of others.
	replica string
}

// New returns a handler, and registers its metrics.
func New(config Config) *Handler {
	return &Handler{Config: config, metrics: newMetrics(config.Metrics), logLimit: rate.NewLimiter(loggedPerSecond, loggedAtOnce), replica: rand.Text()}
}

// Register calls handle with each of the webhook's patterns and its handler.
func (h *Handler) Register(handle func(pattern string, handler http.Handler)) {
	for path, handler := range map[string]http.Handler{
		webhookconfig.RecordPath:   h.servePods(h.record),
		webhookconfig.AdvisePath:   h.servePods(h.advise),
		webhookconfig.ValidatePath: h.servePods(h.validate),
		webhookconfig.MutatePath:   h.servePods(h.mutate),
		webhookconfig.TemplatePath: serve(h, h.checkTemplate),
	} {
		handle(path+"{policy}", handler)
		handle(path+"{policy}/{token}", handler)
	}
	handle(webhookconfig.ProbePath, http.HandlerFunc(h.answerProbe))
}

// answerProbe denies, since only a denial shows the sender that the call was made. The metrics leave it out.
func (h *Handler) answerProbe(w http.ResponseWriter, r *http.Request) {
	// The next probe must find its own way, which may lead to another replica or meet a new firewall rule.
	w.Header().Set("Connection", "close")
	in, ok := receive[metav1.PartialObjectMetadata](h, w, r)
	if !ok {
		return
	}
	answer := webhookconfig.ProbeAnswer + h.replica
	for name := range strings.SplitSeq(in.Request.Object.Annotations[webhookconfig.AnnotationProbeExported], ",") {
		if name != "" && !h.Inventory.Exported(h.Inventory.ClusterImage(name)) {
			answer = webhookconfig.ProbeBehind
		}
	}
	decision{denial: answer}.send(w, in.Request.UID)
}

// call is what the path of a call says.
type call struct {
	rules *policy.Policy
	// authentic is true if the call had the token, and so came from the API server.
	authentic bool
	// patience is how long the answer may wait for something.
	patience time.Duration
}

func (h *Handler) newCall(rules *policy.Policy, r *http.Request) call {
	// The API server says when it will give up, which is sooner for an impatient client. It rounds up to a second.
	timeout, _ := time.ParseDuration(r.URL.Query().Get("timeout"))
	return call{rules, webhookconfig.HasToken(h.Inventory.Configuration(), r.PathValue("token")), (timeout - time.Second) * 4 / 5}
}

func (h *Handler) servePods(decide func(request) decision) http.HandlerFunc {
	return serve(h, func(_ context.Context, c call, in *review) (decision, error) {
		asked := h.newRequest(c.rules, in)
		asked.authentic = c.authentic
		return decide(asked), nil
	})
}

// serve reports its own failures as HTTP errors and never as denials. The entry's failure policy then
// decides, so that only Wait and Enforce fail closed.
func serve[Object any](h *Handler, decide func(context.Context, call, *reviewOf[Object]) (decision, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		began := h.Inventory.Clock.Now()
		result := outcomeError
		var answer decision
		defer func() { h.metrics.observe(result, h.Inventory.Clock.Since(began)-answer.waited) }()
		in, ok := receive[Object](h, w, r)
		if !ok {
			return
		}
		// An unknown policy has been deleted, and its entry soon will be.
		if rules := h.Inventory.Policy(r.PathValue("policy")); rules != nil {
			var err error
			if answer, err = decide(r.Context(), h.newCall(rules, r), in); err != nil {
				http.Error(w, "read the review: "+err.Error(), http.StatusBadRequest)
				return
			}
		}
		result = answer.outcome()
		answer.send(w, in.Request.UID)
	}
}

// receive reads a call. If it cannot be answered, receive sends the error and returns false.
func receive[Object any](h *Handler, w http.ResponseWriter, r *http.Request) (*reviewOf[Object], bool) {
	select {
	case <-h.Draining:
		// Otherwise the API server might send its next call just as this connection is closed.
		w.Header().Set("Connection", "close")
	default:
	}
	if err := h.Ready(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return nil, false
	}
	in, err := readReview[Object](http.MaxBytesReader(w, r.Body, maxReviewBytes))
	if err != nil {
		http.Error(w, "read the review: "+err.Error(), http.StatusBadRequest)
	}
	return in, err == nil
}

func (d decision) send(w http.ResponseWriter, uid types.UID) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(d.review(uid)) // it fails only if the caller has left
}

// reviewOf is the part of an AdmissionReview that is read.
type reviewOf[Object any] struct {
	Request struct {
		UID      types.UID `json:"uid"`
		Resource struct {
			Resource string `json:"resource"`
		} `json:"resource"`
		Namespace string  `json:"namespace"`
		DryRun    bool    `json:"dryRun"`
		Object    *Object `json:"object"`
		OldObject *Object `json:"oldObject"`
	} `json:"request"`
}

// review has pods in place of raw objects, so that they are decoded only once.
type review = reviewOf[corev1.Pod]

func readReview[Object any](body io.Reader) (*reviewOf[Object], error) {
	var in reviewOf[Object]
	if err := json.NewDecoder(body).Decode(&in); err != nil {
		return nil, err
	}
	if in.Request.Object == nil {
		return nil, errors.New("it holds no object")
	}
	return &in, nil
}

func (h *Handler) newRequest(rules *policy.Policy, in *review) request {
	whole := in.Request.Object
	whole.Namespace = in.Request.Namespace
	// The status describes the images from before this request, and the sender may have forged it.
	whole.Status = corev1.PodStatus{}
	r := request{rules: rules, pod: h.Inventory.Summarise(whole), owner: metav1.GetControllerOfNoCopy(whole), dryRun: in.Request.DryRun}
	if in.Request.OldObject != nil {
		r.old = h.Inventory.Summarise(in.Request.OldObject)
	}
	return r
}

func (d decision) review(uid types.UID) admissionv1.AdmissionReview {
	response := &admissionv1.AdmissionResponse{UID: uid, Allowed: d.denial == "", Warnings: d.warnings}
	if d.denial != "" {
		response.Result = &metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: d.denial}
	} else if len(d.patch) > 0 {
		response.Patch = d.patch.JSON()
		response.PatchType = new(admissionv1.PatchTypeJSONPatch)
	}
	return admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"},
		Response: response,
	}
}
