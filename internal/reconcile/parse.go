package reconcile

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/gpuclaim/gpuclaim/internal/cloudprovider"
)

// The source and detail type of the events that the forward function publishes. Two rules in template.yaml match them.
const (
	AuditSource     = "gpuclaim.audit"
	AuditDetailType = "Kubernetes Write"
)

// AuditEvent is the detail of an audit event.
type AuditEvent struct {
	Resource Kind `json:"resource"`
	// Name and Verb are empty for a pod, so that the events of many pods are equal and are merged.
	Name string `json:"name,omitempty"`
	Verb string `json:"verb,omitempty"`
	// Node is the Node that a pod is leaving.
	Node string `json:"node,omitempty"`
}

// maxMessageBytes is far above the size of any event that the EventBridge rules match.
const maxMessageBytes = 256 << 10

// message is either a Request or an EventBridge event.
type message struct {
	Request
	Source     string `json:"source"`
	DetailType string `json:"detail-type"`
	Detail     struct {
		AuditEvent
		InstanceID string              `json:"instance-id"`
		State      cloudprovider.State `json:"state"`
		Entities   []struct {
			Value string `json:"entityValue"`
		} `json:"affectedEntities"`
	} `json:"detail"`
}

// ParseRequests returns the requests in the body of a queue message.
func ParseRequests(body string) ([]Request, error) {
	if len(body) > maxMessageBytes {
		return nil, fmt.Errorf("message size of %d bytes exceeds the limit of %d", len(body), maxMessageBytes)
	}
	var parsed message
	if err := json.Unmarshal([]byte(body), &parsed); err != nil {
		return nil, fmt.Errorf("decoding message as JSON: %.200w", err)
	}
	requests, err := parsed.listRequests()
	for _, request := range requests {
		err = errors.Join(err, request.Validate())
	}
	if err != nil {
		return nil, err
	}
	return requests, nil
}

func (m *message) listRequests() ([]Request, error) {
	switch m.Source + " " + m.DetailType {
	case " ": // A Request has neither field.
		return []Request{m.Request}, nil
	case AuditSource + " " + AuditDetailType:
		isDeletion := slices.Contains([]string{"delete", "deletecollection"}, m.Detail.Verb)
		return []Request{{Kind: m.Detail.Resource, Name: m.Detail.Name, NodeName: m.Detail.Node, Deleted: isDeletion}}, nil
	case "aws.ec2 EC2 Instance State-change Notification":
		return []Request{m.newInstanceRequest("")}, nil
	case "aws.ec2 EC2 Spot Instance Interruption Warning":
		return []Request{m.newInstanceRequest(SpotInterruption)}, nil
	case "aws.ec2 EC2 Instance Rebalance Recommendation":
		return []Request{m.newInstanceRequest(RebalanceRecommendation)}, nil
	case "aws.ec2 EC2 Capacity Reservation Instance Interruption Warning":
		return []Request{m.newInstanceRequest(ReservationInterruption)}, nil
	case "aws.health AWS Health Event":
		var requests []Request
		for _, entity := range m.Detail.Entities {
			if cloudprovider.IsInstanceID(entity.Value) { // Hosts and volumes are also affected entities.
				requests = append(requests, Request{Kind: KindInstance, Name: entity.Value, Interruption: ScheduledMaintenance})
			}
		}
		return requests, nil
	}
	return nil, fmt.Errorf("unknown event: detail-type=%.100q, source=%.100q", m.DetailType, m.Source)
}

func (m *message) newInstanceRequest(interruption InterruptionKind) Request {
	return Request{
		Kind:         KindInstance,
		Name:         m.Detail.InstanceID,
		Interruption: interruption,
		ShuttingDown: m.Detail.State == cloudprovider.ShuttingDown,
	}
}
