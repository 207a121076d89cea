package webhook

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/imagevault/imagevault/internal/policy"
)

// Each path ends in the name of the policy whose entry the request came through and, for an entry that
// fails open, then in the token.
const (
	recordPath   = "/record/"
	advisePath   = "/advise/"
	validatePath = "/validate/"
	mutatePath   = "/mutate/"
)

// maxReviewBytes is room for two versions of the largest object that the API server takes.
const maxReviewBytes = 7 << 20

// admitter answers the API server from memory.
type admitter struct {
	*recorder
	warner *warner
}

// request is one pod's admission under one policy.
type request struct {
	rules *policy.Policy
	// old is nil when the pod is being created.
	pod, old *pod
	owner    *metav1.OwnerReference
	dryRun   bool
	// authentic is true if the call had the token, and so came from the API server.
	authentic bool
}

// mayWrite reports whether the request may leave a trace in the cluster.
func (r request) mayWrite() bool { return r.authentic && !r.dryRun }

// decision is the answer to a request. The zero value admits the pod as it is.
type decision struct {
	denial   string
	warnings []string
	patch    patch
}

type decider func(request) decision

// review is what we read of an AdmissionReview. Pods in place of raw objects save parsing them twice.
type review struct {
	Request struct {
		UID       types.UID   `json:"uid"`
		Namespace string      `json:"namespace"`
		DryRun    bool        `json:"dryRun"`
		Object    *corev1.Pod `json:"object"`
		OldObject *corev1.Pod `json:"oldObject"`
	} `json:"request"`
}

// serve reports its own faults as HTTP errors and never as denials, so that the entry's failure
// policy decides: only Wait and Enforce fail closed.
func (a *admitter) serve(decide decider) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, began := outcomeError, time.Now()
		defer func() { a.meters.reviewed(result, began) }()
		select {
		case <-a.Draining:
			// Otherwise the API server might send its next call just as this connection is closed.
			w.Header().Set("Connection", "close")
		default:
		}
		if err := a.ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		in, err := readReview(http.MaxBytesReader(w, r.Body, maxReviewBytes))
		if err != nil {
			http.Error(w, "read the review: "+err.Error(), http.StatusBadRequest)
			return
		}
		var answer decision
		// A policy that is unknown was deleted, and its entry is about to follow.
		if rules := a.policy(r.PathValue("policy")); rules != nil {
			asked := a.newRequest(rules, in)
			asked.authentic = a.isToken(r.PathValue("token"))
			answer = decide(asked)
		}
		result = answer.outcome()
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer.review(in.Request.UID)) // it fails only if the caller has left
	}
}

func readReview(body io.Reader) (*review, error) {
	var in review
	if err := json.NewDecoder(body).Decode(&in); err != nil {
		return nil, err
	}
	if in.Request.Object == nil {
		return nil, errors.New("it holds no pod")
	}
	return &in, nil
}

func (m *memory) newRequest(rules *policy.Policy, in *review) request {
	whole := in.Request.Object
	whole.Namespace = in.Request.Namespace
	whole.Status = corev1.PodStatus{} // it is about the images before this request, and its sender may have written it
	r := request{rules: rules, pod: m.summarise(whole), owner: metav1.GetControllerOfNoCopy(whole), dryRun: in.Request.DryRun}
	if in.Request.OldObject != nil {
		r.old = m.summarise(in.Request.OldObject)
	}
	return r
}

func (d decision) review(uid types.UID) admissionv1.AdmissionReview {
	response := &admissionv1.AdmissionResponse{UID: uid, Allowed: d.denial == "", Warnings: d.warnings}
	if d.denial != "" {
		response.Result = &metav1.Status{Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: d.denial}
	} else if len(d.patch) > 0 {
		response.Patch, response.PatchType = d.patch.encode(), new(admissionv1.PatchTypeJSONPatch)
	}
	return admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: admissionv1.SchemeGroupVersion.String(), Kind: "AdmissionReview"},
		Response: response,
	}
}
