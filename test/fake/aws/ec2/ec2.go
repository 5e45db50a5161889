// Package ec2 simulates the EC2 actions that launch, describe and terminate instances.
//
// It starts no goroutine. Timers that are due on the gateway's clock fire at the next call, or at Tick.
package ec2

import (
	"fmt"
	"net/http"
	"slices"
	"sort"
	"sync"
	"time"

	"k8s.io/utils/clock"

	"github.com/gpuclaim/gpuclaim/test/fake/aws/gateway"
	"github.com/gpuclaim/gpuclaim/test/fake/aws/ssm"
)

// Service simulates EC2 in one account and region. It is safe for concurrent use.
type Service struct {
	clock      clock.PassiveClock
	parameters *ssm.Service

	mu            sync.Mutex
	now           time.Time
	timers        []timer
	serials       map[string]int
	settings      Settings
	buckets       map[string]*tokenBucket
	pendingEvents []Event
	listener      func(Event)

	subnets         []*Subnet
	routeTables     []*routeTable
	vpcEndpoints    []*vpcEndpoint
	securityGroups  []*SecurityGroup
	placementGroups []*PlacementGroup
	images          []*Image
	reservations    []*Reservation
	templates       []*launchTemplate
	profileRoles    map[string]string
	keys            []Key

	instances    []*instance
	instanceByID map[string]*instance
	tokens       map[string]*idempotencyRecord
	capacity     capacityState
	prices       []poolPrice
}

// New registers EC2 with g, with the default network, the public images and unlimited capacity. Image IDs of the form
// resolve:ssm:… are resolved from parameters.
func New(g *gateway.Gateway, parameters *ssm.Service) *Service {
	s := &Service{
		clock:          g.Clock(),
		parameters:     parameters,
		serials:        map[string]int{},
		buckets:        map[string]*tokenBucket{},
		subnets:        newDefaultSubnets(),
		routeTables:    []*routeTable{{id: MainRouteTable, routes: []Route{{Target: NATGateway}}}},
		securityGroups: newDefaultSecurityGroups(),
		images:         slices.Clip(loadPublicImages()),
		profileRoles:   map[string]string{},
		instanceByID:   map[string]*instance{},
		tokens:         map[string]*idempotencyRecord{},
		capacity:       newCapacityState(),
	}
	g.Register(gateway.Service{Name: "ec2", Protocol: gateway.EC2Query, Actions: map[string]gateway.Handler{
		"CreateFleet":                    newActionHandler(s, s.createFleet),
		"CreateLaunchTemplate":           newActionHandler(s, s.createLaunchTemplate),
		"CreateTags":                     newActionHandler(s, s.createTags),
		"DeleteLaunchTemplate":           newActionHandler(s, s.deleteLaunchTemplate),
		"DeleteTags":                     newActionHandler(s, s.deleteTags),
		"DescribeAvailabilityZones":      newListHandler(s, describeAvailabilityZones),
		"DescribeCapacityReservations":   newListHandler(s, s.describeCapacityReservations),
		"DescribeImages":                 newListHandler(s, s.describeImages),
		"DescribeInstanceAttribute":      newActionHandler(s, s.describeInstanceAttribute),
		"DescribeInstanceStatus":         newListHandler(s, s.describeInstanceStatus),
		"DescribeInstanceTypeOfferings":  newListHandler(s, s.describeInstanceTypeOfferings),
		"DescribeInstanceTypes":          newListHandler(s, describeInstanceTypes),
		"DescribeInstances":              newListHandler(s, s.describeInstances),
		"DescribeLaunchTemplateVersions": newListHandler(s, s.describeLaunchTemplateVersions),
		"DescribeLaunchTemplates":        newListHandler(s, s.describeLaunchTemplates),
		"DescribePlacementGroups":        newListHandler(s, s.describePlacementGroups),
		"DescribeRouteTables":            newListHandler(s, s.describeRouteTables),
		"DescribeSecurityGroups":         newListHandler(s, s.describeSecurityGroups),
		"DescribeSpotPriceHistory":       newListHandler(s, s.describeSpotPriceHistory),
		"DescribeSubnets":                newListHandler(s, s.describeSubnets),
		"DescribeVpcEndpoints":           newListHandler(s, s.describeVPCEndpoints),
		"GetEbsDefaultKmsKeyId":          newListHandler(s, s.getEBSDefaultKey),
		"GetEbsEncryptionByDefault":      newListHandler(s, s.getEBSEncryptionByDefault),
		"ModifyInstanceAttribute":        newActionHandler(s, s.modifyInstanceAttribute),
		"RunInstances":                   newActionHandler(s, s.runInstances),
		"StartInstances":                 newActionHandler(s, s.startInstances),
		"StopInstances":                  newActionHandler(s, s.stopInstances),
		"TerminateInstances":             newActionHandler(s, s.terminateInstances),
	}})
	return s
}

// newActionHandler calls serve with the lock held. The response is encoded after the lock is released, so it must not
// reference mutable state.
func newActionHandler[In any](s *Service, serve func(*gateway.Request, In) (any, error)) gateway.Handler {
	return gateway.NewTypedHandler(func(r *gateway.Request, in In) (any, error) {
		s.lock()
		defer s.unlock()
		if err := s.throttleRequest(r); err != nil {
			return nil, err
		}
		return serve(r, in)
	})
}

// newListHandler handles an action that does not support resource-level permissions.
func newListHandler[In any](s *Service, serve func(In) (any, error)) gateway.Handler {
	return newActionHandler(s, func(r *gateway.Request, in In) (any, error) {
		if err := authorizeRequest(r, resource{arn: "*"}); err != nil {
			return nil, err
		}
		return serve(in)
	})
}

// FireDueTimers fires the timers that are due.
func (s *Service) FireDueTimers() {
	s.lock()
	defer s.unlock()
}

func (s *Service) lock() {
	s.mu.Lock()
	s.fireDueTimers()
}

func (s *Service) unlock() {
	s.fireDueTimers()
	events := s.pendingEvents
	listener := s.listener
	s.pendingEvents = nil
	s.mu.Unlock()
	for _, event := range events {
		listener(event)
	}
}

type timer struct {
	dueAt    time.Time
	callback func()
}

// scheduleAfter schedules callback. With a zero delay, it runs after the current call has built its response.
func (s *Service) scheduleAfter(delay time.Duration, callback func()) {
	dueAt := s.now.Add(max(delay, 0))
	index := sort.Search(len(s.timers), func(i int) bool { return s.timers[i].dueAt.After(dueAt) })
	s.timers = slices.Insert(s.timers, index, timer{dueAt, callback})
}

// fireDueTimers sets s.now to each timer's due time before firing it, so the result does not depend on the clock's step size.
func (s *Service) fireDueTimers() {
	now := s.clock.Now().UTC()
	for len(s.timers) > 0 && !s.timers[0].dueAt.After(now) {
		next := s.timers[0]
		s.timers = s.timers[1:]
		s.now = next.dueAt
		next.callback()
	}
	s.now = now
}

// nextSerial returns the next value of a deterministic sequence of distinct numbers. The sequence is unordered, because
// real IDs do not sort by creation time.
func (s *Service) nextSerial(kind string) uint64 {
	s.serials[kind]++
	return uint64(s.serials[kind]) * 0x9e3779b97f4a7c15
}

func (s *Service) newID(prefix string) string {
	return fmt.Sprintf("%s-0%016x", prefix, s.nextSerial(prefix))
}

func (s *Service) newUUID(kind string) string {
	n := s.nextSerial(kind)
	return fmt.Sprintf("%08x-0000-4000-8000-%012x", n>>32, uint32(n))
}

// newSuccessResponse returns the response of an action that has no output.
func newSuccessResponse() any {
	return struct {
		Return bool `xml:"return"`
	}{true}
}

// formatTimestamp formats t as EC2 does. It returns an empty string for the zero time.
func formatTimestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02T15:04:05.000Z")
}

func newInvalidValueError(format string, args ...any) error {
	return gateway.Errorf("InvalidParameterValue", format, args...)
}

func newInvalidCombinationError(format string, args ...any) error {
	return gateway.Errorf("InvalidParameterCombination", format, args...)
}

func newMissingParameterError(parameter string) error {
	return gateway.Errorf("MissingParameter", "The request must contain the parameter %s", parameter)
}

// newNotSimulatedError rejects a valid request that the simulator does not implement, so that no test relies on
// unverified behaviour.
func newNotSimulatedError(feature string) error {
	return gateway.Errorf("NotSimulated", "%s is not simulated", feature).WithStatus(http.StatusNotImplemented)
}
