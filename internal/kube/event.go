package kube

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
)

// maxEventBytes is the longest message that the API server takes in an event.
const maxEventBytes = 1024

// Event records a message on an object, cut to what an event can hold.
func Event(recorder events.EventRecorder, object runtime.Object, eventType, reason, message string) {
	if len(message) > maxEventBytes {
		message = strings.ToValidUTF8(message[:maxEventBytes-3], "") + "..."
	}
	// The recorder merges events that differ only in their message, and keeps the first message.
	// Hashing the message into the action keeps them apart.
	action := reason + "-" + Hash(message)
	recorder.Eventf(object, nil, eventType, reason, action, "%s", message)
}
