package jobs

import (
	"strconv"
	"time"

	"github.com/imagevault/imagevault/api/v1alpha1"
)

const (
	// annotationDeadline has the store's deadline in seconds, on a Job that keeps that deadline itself.
	annotationDeadline = "imagevault.dev/deadline-seconds"
	// overtimeSeconds is how much longer Kubernetes lets such a Job run.
	overtimeSeconds = 24 * hourInSeconds
	// maxDeadlineSeconds keeps a deadline within what a time.Duration holds.
	maxDeadlineSeconds = 100 * 365 * 24 * hourInSeconds
)

// DeadlineSeconds is the store's setting for its Jobs, or the default.
func DeadlineSeconds(store *v1alpha1.ImageStore) int64 {
	if seconds := store.Spec.Job.ActiveDeadlineSeconds; seconds != nil {
		return min(*seconds, maxDeadlineSeconds)
	}
	return hourInSeconds
}

// startTimeout is how long the Job may take to start. Left alone, one that cannot start would meet its
// deadline, and its images would take the blame.
func (j *Job) startTimeout() time.Duration {
	seconds, err := strconv.ParseInt(j.Object.Annotations[annotationDeadline], 10, 64)
	if err != nil {
		seconds = *j.Object.Spec.ActiveDeadlineSeconds
	}
	return time.Duration(min(seconds, 24*hourInSeconds)) * time.Second / 2
}
