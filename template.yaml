AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: gpuclaim turns pending pods and NodeClaims into GPU nodes on an EKS cluster, with no controller in the cluster.

Parameters:
  ClusterName:
    Type: String
    Description: Name of the EKS cluster, in this account and region. Its authentication mode must include API.
    AllowedPattern: ^[0-9A-Za-z][A-Za-z0-9_-]{0,99}$
    ConstraintDescription: must be a cluster name, not an ARN
  AuditForwarding:
    Type: String
    Description: Trigger reconciliation from the cluster's audit log, which must be enabled. If false, use AdmissionWebhook or accept up to a minute of latency.
    AllowedValues: ["true", "false"]
    Default: "true"
  AdmissionWebhook:
    Type: String
    Description: Add a public function URL that the API server calls on each write. It is the fastest trigger.
    AllowedValues: ["true", "false"]
    Default: "false"
  OrphanGrace:
    Type: String
    Description: Grace period between detecting an idle instance with no NodeClaim and terminating it, such as 15s, 10m or 1h30m.
    AllowedPattern: ^([0-9]{1,5}(s|m|h)){1,3}$
    ConstraintDescription: must be a duration such as 15s, 10m or 1h30m
    Default: 15s
  SweepDryRun:
    Type: String
    Description: Only log what would be done to instances and Nodes that have no NodeClaim. The instances are still billed.
    AllowedValues: ["true", "false"]
    Default: "false"
  ServeEC2NodeClassClaims:
    Type: String
    Description: Also manage NodeClaims that reference an EC2NodeClass, as those of KAITO (Kubernetes AI Toolchain Operator) do, using the GPUNodeClass of the same name. Their launches are blocked while Karpenter runs.
    AllowedValues: ["true", "false"]
    Default: "false"
  NodeRoleArn:
    Type: String
    Description: An existing node role that already has an EC2_LINUX access entry. Leave empty to create one.
    AllowedPattern: ^(arn:[a-z-]+:iam::[0-9]{12}:role/[\w+=,.@/-]+)?$
    ConstraintDescription: must be empty or a role's ARN
    Default: ""
  NodeInstanceProfileName:
    Type: String
    Description: The name of NodeRoleArn's instance profile. Set both or neither.
    AllowedPattern: ^[\w+=,.@-]{0,128}$
    ConstraintDescription: must be empty or an instance profile's name
    Default: ""
  EbsKmsKeyArns:
    Type: CommaDelimitedList
    Description: The customer managed KMS keys that encrypt the nodes' volumes, such as the account's default EBS key.
    AllowedPattern: ^(arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[\w-]+)?$
    ConstraintDescription: must be empty or comma-separated key ARNs, not aliases
    Default: ""
  FunctionSubnetIds:
    Type: CommaDelimitedList
    Description: Private subnets for the functions, if the cluster's endpoint is private or allow-listed. They need NAT or VPC endpoints.
    AllowedPattern: ^(subnet-[0-9a-f]+)?$
    ConstraintDescription: must be empty or comma-separated subnet ids
    Default: ""
  FunctionSecurityGroupIds:
    Type: CommaDelimitedList
    Description: Security groups for the functions that may reach the cluster's endpoint on port 443. Used with FunctionSubnetIds.
    AllowedPattern: ^(sg-[0-9a-f]+)?$
    ConstraintDescription: must be empty or comma-separated security group ids
    Default: ""
  AlarmTopicArn:
    Type: String
    Description: An SNS topic for the alarms. Leave empty to see them in CloudWatch only.
    AllowedPattern: ^(arn:[a-z-]+:sns:[a-z0-9-]+:[0-9]{12}:[\w-]+)?$
    ConstraintDescription: must be empty or a topic's ARN
    Default: ""
  CreateDashboard:
    Type: String
    Description: Add a CloudWatch dashboard. It costs $3 a month beyond an account's first three.
    AllowedValues: ["true", "false"]
    Default: "false"
  ReconcileConcurrency:
    Type: Number
    Description: Maximum concurrent invocations of reconcile for each of its two queues. Each reconciles many NodeClaims.
    MinValue: 2
    MaxValue: 100
    Default: 4
  LogRetentionDays:
    Type: Number
    Description: Retention period of the functions' logs, in days.
    AllowedValues: [1, 3, 7, 14, 30, 60, 90, 180, 365]
    Default: 30
  Architecture:
    Type: String
    Description: The functions' CPU architecture, which must match the build. For x86_64, build with GOARCH=amd64 sam build.
    AllowedValues: [arm64, x86_64]
    Default: arm64

Rules:
  NodeRoleAndProfileSetTogether:
    Assertions:
      - AssertDescription: Give both NodeRoleArn and NodeInstanceProfileName, or neither.
        Assert: !Or
          - !And [!Equals [!Ref NodeRoleArn, ""], !Equals [!Ref NodeInstanceProfileName, ""]]
          - !And [!Not [!Equals [!Ref NodeRoleArn, ""]], !Not [!Equals [!Ref NodeInstanceProfileName, ""]]]

Conditions:
  ForwardsAudit: !Equals [!Ref AuditForwarding, "true"]
  Admits: !Equals [!Ref AdmissionWebhook, "true"]
  MakesNodeRole: !Equals [!Ref NodeRoleArn, ""]
  InVpc: !Not [!Equals [!Join ["", !Ref FunctionSubnetIds], ""]]
  HasEbsKeys: !Not [!Equals [!Join ["", !Ref EbsKmsKeyArns], ""]]
  HasAlarmTopic: !Not [!Equals [!Ref AlarmTopicArn, ""]]
  HasDashboard: !Equals [!Ref CreateDashboard, "true"]

Globals:
  Function:
    Runtime: provided.al2023
    Handler: bootstrap
    Architectures: [!Ref Architecture]
    MemorySize: 256
    # Launch recovery assumes that no invocation runs longer than this. It must equal the Go constant FunctionTimeout.
    Timeout: 60
    Environment:
      Variables:
        CLUSTER_NAME: !Ref ClusterName
        QUEUE_URL: !Ref Queue
        INTERRUPTION_QUEUE_URL: !Ref InterruptionQueue
        PROVISION_QUEUE_URL: !Ref ProvisionQueue
        DEAD_LETTER_QUEUE_URL: !Ref DeadLetterQueue
        EVENT_BUS: !Ref Bus
        INSTANCE_PROFILE: !If [MakesNodeRole, !Ref NodeInstanceProfile, !Ref NodeInstanceProfileName]
        ORPHAN_GRACE: !Ref OrphanGrace
        SWEEP_DRY_RUN: !Ref SweepDryRun
        SERVE_EC2NODECLASS_CLAIMS: !Ref ServeEC2NodeClassClaims

Resources:
  # Functions

  ForwardFunction:
    Type: AWS::Serverless::Function
    Condition: ForwardsAudit
    # The rules must be able to deliver before the function publishes events for them.
    DependsOn: QueuePolicy
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Converts audit records to events on the stack's bus.
      CodeUri: .
      Role: !GetAtt ForwardRole.Arn
      LoggingConfig:
        LogGroup: !Ref Logs
      # There is no DeadLetterQueue, since Lambda would store the payload, which has whole pods. The function sends a summary.
      Events:
        AuditLog:
          Type: CloudWatchLogs
          Properties:
            LogGroupName: !Sub /aws/eks/${ClusterName}/cluster
            # Successful writes by other users. Status writes are excluded, except those of unbound or finished pods: kubelets
            # make one per Node every few minutes. A selector cannot name a key with a slash, so an accelerator pod is
            # recognized by the toleration that EKS adds for each extended resource. Only a deletecollection has items.
            # The limit is 1,024 characters.
            FilterPattern: >-
              { ($.verb = "create" || $.verb = "update" || $.verb = "patch" || $.verb = "delete*")
              && $.responseStatus.code < 300 && $.user.username != "gpuclaim:*"
              && ((($.objectRef.subresource NOT EXISTS || $.objectRef.subresource = "scale")
              && (($.objectRef.apiGroup = "karpenter.sh" && ($.objectRef.resource = "nodeclaims" || $.objectRef.resource = "nodepools"))
              || ($.objectRef.apiGroup = "gpuclaim.dev" && $.objectRef.resource = "gpunodeclasses")
              || $.objectRef.resource = "provisioningrequests"
              || ($.objectRef.resource = "nodes" && ($.verb = "create" || $.verb = "delete"))))
              || ($.objectRef.resource = "pods" && ($.responseObject.items[0].metadata.name = "*"
              || (($.responseObject.spec.tolerations[*].key = %^nvidia.com/|^amd.com/|^habana.ai/|/neuron%
              || $.responseObject.spec.resourceClaims[0].name = "*")
              && ($.verb = "delete" || $.responseObject.status.phase = "Succeeded" || $.responseObject.status.phase = "Failed"
              || ($.objectRef.subresource = "status" && $.responseObject.spec.nodeName NOT EXISTS)))))) }

  ReconcileFunction:
    Type: AWS::Serverless::Function
    DependsOn: ReconcileAccess
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Launches, links, registers, drains and terminates the instances of NodeClaims.
      CodeUri: .
      Role: !GetAtt ReconcileRole.Arn
      # Lambda allocates CPU in proportion to memory, and this function determines launch latency.
      MemorySize: 1024
      # The function requeues with delayed messages, and limits their number itself.
      RecursiveLoop: Allow
      LoggingConfig:
        LogGroup: !Ref Logs
      VpcConfig: !If
        - InVpc
        - {SubnetIds: !Ref FunctionSubnetIds, SecurityGroupIds: !Ref FunctionSecurityGroupIds}
        - !Ref AWS::NoValue
      Events:
        Hints:
          Type: SQS
          Properties:
            Queue: !GetAtt Queue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig:
              MaximumConcurrency: !Ref ReconcileConcurrency
        Interruptions:
          Type: SQS
          Properties:
            Queue: !GetAtt InterruptionQueue.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig:
              MaximumConcurrency: !Ref ReconcileConcurrency

  ProvisionFunction:
    Type: AWS::Serverless::Function
    DependsOn: ProvisionAccess
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Creates NodeClaims for pending pods, and deletes those of dynamic NodePools that no pod needs.
      CodeUri: .
      Role: !GetAtt ProvisionRole.Arn
      MemorySize: 1024
      # The function requeues with delayed messages, and it and reconcile enqueue requests for each other.
      RecursiveLoop: Allow
      LoggingConfig:
        LogGroup: !Ref Logs
      VpcConfig: !If
        - InVpc
        - {SubnetIds: !Ref FunctionSubnetIds, SecurityGroupIds: !Ref FunctionSecurityGroupIds}
        - !Ref AWS::NoValue
      # The next minute's pass is the retry.
      EventInvokeConfig:
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60
      Events:
        Pods:
          Type: SQS
          Properties:
            Queue: !GetAtt ProvisionQueue.Arn
            # A larger batch requires a batch window.
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            # The minimum that Lambda accepts. Each pass plans for all pods, so concurrent passes only conflict.
            ScalingConfig:
              MaximumConcurrency: 2
        EachMinute:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)

  SweepFunction:
    Type: AWS::Serverless::Function
    DependsOn: SweepAccess
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Garbage-collects instances that have no NodeClaim, and enqueues NodeClaims that need reconciliation.
      CodeUri: .
      Role: !GetAtt SweepRole.Arn
      MemorySize: 512
      LoggingConfig:
        LogGroup: !Ref Logs
      VpcConfig: !If
        - InVpc
        - {SubnetIds: !Ref FunctionSubnetIds, SecurityGroupIds: !Ref FunctionSecurityGroupIds}
        - !Ref AWS::NoValue
      # The next minute's sweep is the retry.
      EventInvokeConfig:
        MaximumRetryAttempts: 0
        MaximumEventAgeInSeconds: 60
      Events:
        EachMinute:
          Type: Schedule
          Properties:
            Schedule: rate(1 minute)

  AdmitFunction:
    Type: AWS::Serverless::Function
    Condition: Admits
    Metadata:
      BuildMethod: makefile
    Properties:
      Description: Admission webhook that preserves gpuclaim's metadata on NodeClaims and enqueues requests for reconcile and provision.
      CodeUri: .
      Role: !GetAtt AdmitRole.Arn
      Timeout: 5
      LoggingConfig:
        LogGroup: !Ref Logs
      Environment:
        Variables:
          WEBHOOK_SECRET: !Sub "{{resolve:secretsmanager:${WebhookSecret}}}"
      # The API server cannot sign requests. The secret is the URL's path.
      FunctionUrlConfig:
        AuthType: NONE

  WebhookSecret:
    Type: AWS::SecretsManager::Secret
    Condition: Admits
    Properties:
      Description: The path of gpuclaim's admission webhook.
      GenerateSecretString:
        PasswordLength: 48
        ExcludePunctuation: true

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  # Events and queues

  Bus:
    Type: AWS::Events::EventBus
    Properties:
      Name: !Sub ${AWS::StackName}-events

  Queue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      # The minimum that Lambda accepts, so that the messages of a crashed invocation are redelivered as early as possible.
      VisibilityTimeout: 60
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 10

  # An interruption warning leaves two minutes to drain, so a dedicated queue isolates it from any backlog.
  InterruptionQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 60
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 10

  ProvisionQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      VisibilityTimeout: 60
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadLetterQueue.Arn
        maxReceiveCount: 10

  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 1209600

  AuditRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Writes to NodeClaims, GPUNodeClasses, NodePools and Nodes.
      EventBusName: !Ref Bus
      EventPattern:
        source: [gpuclaim.audit]
        detail-type: [Kubernetes Write]
        detail:
          resource: [nodeclaims, gpunodeclasses, nodepools, nodes]
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn
          DeadLetterConfig: {Arn: !GetAtt DeadLetterQueue.Arn}

  PodRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Accelerator pods that became unschedulable, were deleted, or finished, and new or deleted ProvisioningRequests.
      EventBusName: !Ref Bus
      EventPattern:
        source: [gpuclaim.audit]
        detail-type: [Kubernetes Write]
        detail:
          resource: [pods]
      Targets:
        - Id: queue
          Arn: !GetAtt ProvisionQueue.Arn
          DeadLetterConfig: {Arn: !GetAtt DeadLetterQueue.Arn}

  InstanceStateRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Instances that stop or terminate.
      EventPattern:
        source: [aws.ec2]
        detail-type: [EC2 Instance State-change Notification]
        detail:
          state: [stopped, shutting-down, terminated]
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn
          DeadLetterConfig: {Arn: !GetAtt DeadLetterQueue.Arn}

  # To change this rule's target queue, rename the rule. The old rule then delivers until QueuePolicy allows the new one.
  InterruptionWarningRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Spot and capacity reservation warnings.
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Spot Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Capacity Reservation Instance Interruption Warning
      Targets:
        - Id: queue
          Arn: !GetAtt InterruptionQueue.Arn
          DeadLetterConfig: {Arn: !GetAtt DeadLetterQueue.Arn}

  MaintenanceRule:
    Type: AWS::Events::Rule
    Properties:
      Description: Scheduled maintenance of instances.
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets:
        - Id: queue
          Arn: !GetAtt Queue.Arn
          DeadLetterConfig: {Arn: !GetAtt DeadLetterQueue.Arn}

  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref Queue, !Ref InterruptionQueue, !Ref ProvisionQueue, !Ref DeadLetterQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: "*"
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - !GetAtt AuditRule.Arn
                  - !GetAtt PodRule.Arn
                  - !GetAtt InstanceStateRule.Arn
                  - !GetAtt InterruptionWarningRule.Arn
                  - !GetAtt MaintenanceRule.Arn

  # The functions' identities

  ForwardRole:
    Type: AWS::IAM::Role
    Condition: ForwardsAudit
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: forward
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt Logs.Arn}
              - {Effect: Allow, Action: events:PutEvents, Resource: !GetAtt Bus.Arn}
              - {Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt DeadLetterQueue.Arn}

  AdmitRole:
    Type: AWS::IAM::Role
    Condition: Admits
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: admit
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt Logs.Arn}
              - {Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt Queue.Arn}
              - {Sid: RequestProvisioning, Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt ProvisionQueue.Arn}

  ProvisionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      ManagedPolicyArns: !If
        - InVpc
        - [!Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"]
        - !Ref AWS::NoValue
      Policies:
        - PolicyName: provision
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt Logs.Arn}
              - {Effect: Allow, Action: events:PutEvents, Resource: !GetAtt Bus.Arn}
              - Effect: Allow
                Action: eks:DescribeCluster
                Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
              - Sid: ConsumeRequests
                Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: !GetAtt ProvisionQueue.Arn
              - {Sid: RequeuePasses, Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt ProvisionQueue.Arn}
              - {Sid: EnqueueClaims, Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt Queue.Arn}
              - {Sid: DeadLetterMalformedMessages, Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt DeadLetterQueue.Arn}
              - {Sid: ReadPrices, Effect: Allow, Action: [pricing:GetProducts, ec2:DescribeSpotPriceHistory], Resource: "*"}

  SweepRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      ManagedPolicyArns:
        - !Ref FleetPolicy
        - !If [InVpc, !Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole", !Ref AWS::NoValue]

  ReconcileRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}
      ManagedPolicyArns:
        - !Ref FleetPolicy
        - !If [InVpc, !Sub "arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole", !Ref AWS::NoValue]
      Policies:
        - PolicyName: reconcile
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Sid: ConsumeRequests
                Effect: Allow
                Action: [sqs:ReceiveMessage, sqs:DeleteMessage, sqs:GetQueueAttributes]
                Resource: [!GetAtt Queue.Arn, !GetAtt InterruptionQueue.Arn]
              - Sid: RetryInterruptions
                Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt InterruptionQueue.Arn
              - Sid: RequestProvisioning
                Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt ProvisionQueue.Arn
              - Sid: DeadLetterMalformedMessages
                Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt DeadLetterQueue.Arn
              - Sid: ResolveClasses
                Effect: Allow
                Action:
                  - ec2:DescribeAvailabilityZones
                  - ec2:DescribeCapacityReservations
                  - ec2:DescribeImages
                  - ec2:DescribeInstanceTypeOfferings
                  - ec2:DescribeInstanceTypes
                  - ec2:DescribeLaunchTemplates
                  - ec2:DescribePlacementGroups
                  - ec2:DescribeRouteTables
                  - ec2:DescribeSecurityGroups
                  - ec2:DescribeSubnets
                  - ec2:DescribeVpcEndpoints
                Resource: "*"
              - Sid: ResolveImages
                Effect: Allow
                Action: ssm:GetParameters
                Resource:
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
                  - !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/gpuclaim/*
              # CreateFleet is also authorised as RunInstances. These resources carry no request tags.
              - Sid: LaunchFrom
                Effect: Allow
                Action: [ec2:CreateFleet, ec2:RunInstances]
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::snapshot/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:capacity-reservation/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:placement-group/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:security-group/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*
              - Sid: UseOwnLaunchTemplates
                Effect: Allow
                Action: [ec2:CreateFleet, ec2:RunInstances, ec2:DeleteLaunchTemplate]
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/*
                Condition:
                  StringEquals: {aws:ResourceTag/gpuclaim.dev/cluster: !Ref ClusterName}
              - Sid: CreateOnlyWithOurTag
                Effect: Allow
                Action: [ec2:CreateFleet, ec2:RunInstances, ec2:CreateLaunchTemplate]
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:fleet/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
                Condition:
                  StringEquals: {aws:RequestTag/gpuclaim.dev/cluster: !Ref ClusterName}
              - Sid: TagAtCreation
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:*/*
                Condition:
                  StringEquals:
                    aws:RequestTag/gpuclaim.dev/cluster: !Ref ClusterName
                    ec2:CreateAction: [CreateFleet, RunInstances, CreateLaunchTemplate]
              - Sid: TagLinkableInstances
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals:
                    aws:ResourceTag/gpuclaim.dev/linkable: !Ref ClusterName
                    aws:RequestTag/gpuclaim.dev/cluster: !Ref ClusterName
                  "Null": {aws:ResourceTag/gpuclaim.dev/cluster: "true"}
                  ForAllValues:StringLike: {aws:TagKeys: [gpuclaim.dev/*, Name]}
              - Sid: StartOwnInstances
                Effect: Allow
                Action: ec2:StartInstances
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {aws:ResourceTag/gpuclaim.dev/cluster: !Ref ClusterName}
              - Sid: PassTheNodeRole
                Effect: Allow
                Action: iam:PassRole
                Resource: !If [MakesNodeRole, !GetAtt NodeRole.Arn, !Ref NodeRoleArn]
                Condition:
                  StringEquals: {iam:PassedToService: [ec2.amazonaws.com, ec2.amazonaws.com.cn]}
        # EC2 encrypts a new instance's volumes with the permissions of whoever launches or starts it.
        - !If
          - HasEbsKeys
          - PolicyName: ebs-keys
            PolicyDocument:
              Version: "2012-10-17"
              Statement:
                - Sid: EncryptVolumes
                  Effect: Allow
                  Action: [kms:Decrypt, kms:DescribeKey, kms:GenerateDataKeyWithoutPlaintext, kms:ReEncryptFrom, kms:ReEncryptTo]
                  Resource: !Ref EbsKmsKeyArns
                  Condition:
                    StringEquals: {kms:ViaService: !Sub "ec2.${AWS::Region}.amazonaws.com"}
                - Sid: GrantKeysToEc2
                  Effect: Allow
                  Action: kms:CreateGrant
                  Resource: !Ref EbsKmsKeyArns
                  Condition:
                    Bool: {kms:GrantIsForAWSResource: "true"}
          - !Ref AWS::NoValue

  FleetPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Permissions of both reconcile and sweep on the instances that this cluster owns.
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: [logs:CreateLogStream, logs:PutLogEvents], Resource: !GetAtt Logs.Arn}
          - {Effect: Allow, Action: sqs:SendMessage, Resource: !GetAtt Queue.Arn}
          - {Effect: Allow, Action: events:PutEvents, Resource: !GetAtt Bus.Arn}
          - Effect: Allow
            Action: eks:DescribeCluster
            Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${ClusterName}
          - {Effect: Allow, Action: [ec2:DescribeInstances, ec2:DescribeInstanceStatus], Resource: "*"}
          - Sid: TerminateOwnInstances
            Effect: Allow
            Action: ec2:TerminateInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: {aws:ResourceTag/gpuclaim.dev/cluster: !Ref ClusterName}
          - Sid: TagOwnInstances
            Effect: Allow
            Action: ec2:CreateTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: {aws:ResourceTag/gpuclaim.dev/cluster: !Ref ClusterName}
              StringEqualsIfExists:
                aws:RequestTag/gpuclaim.dev/cluster: !Ref ClusterName
                aws:RequestTag/gpuclaim.dev/linkable: !Ref ClusterName
              ForAllValues:StringLike: {aws:TagKeys: [gpuclaim.dev/*, Name]}
          # Linking a Karpenter instance removes Karpenter's two tags, so that its garbage collector does not list the instance.
          - Sid: UntagOwnInstances
            Effect: Allow
            Action: ec2:DeleteTags
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringEquals: {aws:ResourceTag/gpuclaim.dev/cluster: !Ref ClusterName}
              "Null": {aws:TagKeys: "false"}
              ForAllValues:StringLike:
                aws:TagKeys: [gpuclaim.dev/*, karpenter.sh/nodepool, karpenter.k8s.aws/ec2nodeclass]

  # The fixed usernames let the filter pattern drop the functions' own writes.
  ReconcileAccess:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt ReconcileRole.Arn
      Type: STANDARD
      Username: gpuclaim:reconcile
      KubernetesGroups: [gpuclaim:reconcile]

  ProvisionAccess:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt ProvisionRole.Arn
      Type: STANDARD
      Username: gpuclaim:provision
      KubernetesGroups: [gpuclaim:provision]

  SweepAccess:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt SweepRole.Arn
      Type: STANDARD
      Username: gpuclaim:sweep
      KubernetesGroups: [gpuclaim:sweep]

  # The nodes' identity is retained when the stack is deleted, since running nodes still use it.

  NodeRole:
    Type: AWS::IAM::Role
    Condition: MakesNodeRole
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          # In China this principal ends in .cn, and Lambda's and EventBridge's do not.
          - {Effect: Allow, Principal: {Service: !Sub "ec2.${AWS::URLSuffix}"}, Action: sts:AssumeRole}
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKSWorkerNodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKS_CNI_Policy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonSSMManagedInstanceCore
      # AmazonEKS_CNI_Policy has every other permission that the VPC CNI needs in an IPv6 cluster.
      Policies:
        - PolicyName: ipv6
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ec2:AssignIpv6Addresses
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*

  NodeInstanceProfile:
    Type: AWS::IAM::InstanceProfile
    Condition: MakesNodeRole
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Roles: [!Ref NodeRole]

  NodeAccess:
    Type: AWS::EKS::AccessEntry
    Condition: MakesNodeRole
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      ClusterName: !Ref ClusterName
      PrincipalArn: !GetAtt NodeRole.Arn
      Type: EC2_LINUX

  # Alarms. The custom metrics come from the sweep, so the first alarm detects missing sweeps.

  SilentSweepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: No sweep has completed for 5 minutes, so orphans are not garbage-collected. Run kubectl gpuclaim doctor.
      # Without FILL, CloudWatch finds the last sweep's data beyond the evaluation periods, and fires late.
      Metrics:
        - Id: sweeps
          ReturnData: false
          MetricStat:
            Metric: {Namespace: gpuclaim, MetricName: Instances, Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]}
            Period: 60
            Stat: SampleCount
        - {Id: filled, ReturnData: true, Label: Sweeps, Expression: "FILL(sweeps, 0)"}
      EvaluationPeriods: 5
      ComparisonOperator: LessThanThreshold
      Threshold: 1
      TreatMissingData: breaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Messages were malformed or failed repeatedly. Run kubectl gpuclaim doctor.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetterQueue.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  ProvisionErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Planning has failed for 5 minutes, so pending pods may get no nodes and empty nodes may stay. Run kubectl gpuclaim doctor.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref ProvisionFunction}]
      Statistic: Sum
      Period: 60
      EvaluationPeriods: 5
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  StuckClaimsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A NodeClaim has been launching, starting or terminating for over an hour. Run kubectl gpuclaim status.
      Namespace: gpuclaim
      MetricName: StuckClaims
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  OpenBreakerAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The circuit breaker of a GPUNodeClass is open because its nodes repeatedly fail to start. Run kubectl describe gpunodeclasses.
      Namespace: gpuclaim
      MetricName: OpenBreakers
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  UnhealthyNodesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A running node is not Ready, has failed, or has lost accelerators. Run kubectl gpuclaim status.
      Namespace: gpuclaim
      MetricName: UnhealthyNodes
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Minimum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  HeldSweepAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Instances with no NodeClaim are still running and require user action. Run kubectl gpuclaim sweep --dry-run.
      Namespace: gpuclaim
      MetricName: HeldInstances
      Dimensions: [{Name: Cluster, Value: !Ref ClusterName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasAlarmTopic, [!Ref AlarmTopicArn], !Ref AWS::NoValue]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      DashboardBody: !Sub |
        {"widgets": [
          {"type": "alarm", "width": 24, "height": 2, "properties": {"title": "Alarms", "alarms": [
            "${SilentSweepAlarm.Arn}", "${DeadLettersAlarm.Arn}", "${ProvisionErrorsAlarm.Arn}", "${StuckClaimsAlarm.Arn}",
            "${OpenBreakerAlarm.Arn}", "${UnhealthyNodesAlarm.Arn}", "${HeldSweepAlarm.Arn}"]}},
          {"type": "metric", "width": 8, "properties": {"title": "Instances", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["gpuclaim", "Instances", "Cluster", "${ClusterName}"], ["gpuclaim", "HeldInstances", "Cluster", "${ClusterName}"]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Problems", "region": "${AWS::Region}", "stat": "Maximum", "metrics": [
            ["gpuclaim", "StuckClaims", "Cluster", "${ClusterName}"], ["gpuclaim", "OpenBreakers", "Cluster", "${ClusterName}"],
            ["gpuclaim", "UnhealthyNodes", "Cluster", "${ClusterName}"],
            ["gpuclaim", "OldestDeletionSeconds", "Cluster", "${ClusterName}", {"yAxis": "right"}]]}},
          {"type": "metric", "width": 8, "properties": {"title": "Functions", "region": "${AWS::Region}", "stat": "Sum", "metrics": [
            ["AWS/Lambda", "Invocations", "FunctionName", "${ReconcileFunction}"], ["AWS/Lambda", "Errors", "FunctionName", "${ReconcileFunction}"],
            ["AWS/Lambda", "Invocations", "FunctionName", "${ProvisionFunction}"], ["AWS/Lambda", "Errors", "FunctionName", "${ProvisionFunction}"],
            ["AWS/Lambda", "Errors", "FunctionName", "${SweepFunction}"]]}},
          {"type": "log", "width": 24, "properties": {"title": "Latest changes", "region": "${AWS::Region}",
            "query": "SOURCE '${Logs}' | filter ispresent(msg) | fields @timestamp, level, claim, instance, msg, detail, error | sort @timestamp desc | limit 100"}}
        ]}

Outputs:
  NextStep:
    Description: The commands to run after deployment.
    Value: !Sub kubectl gpuclaim install --stack ${AWS::StackName} && kubectl gpuclaim doctor --stack ${AWS::StackName}
  ClusterName:
    Description: The cluster that this stack manages.
    Value: !Ref ClusterName
  NodeInstanceProfile:
    Description: The instance profile of the nodes.
    Value: !If [MakesNodeRole, !Ref NodeInstanceProfile, !Ref NodeInstanceProfileName]
  NodeRoleArn:
    Description: The IAM role of the nodes.
    Value: !If [MakesNodeRole, !GetAtt NodeRole.Arn, !Ref NodeRoleArn]
  EventBus:
    Description: The bus that carries lifecycle events, with source gpuclaim.lifecycle.
    Value: !Ref Bus
  QueueURL:
    Description: The main work queue of reconcile.
    Value: !Ref Queue
  ProvisionQueueURL:
    Description: The work queue of provision.
    Value: !Ref ProvisionQueue
  DeadLetterQueueURL:
    Description: The dead-letter queue for malformed and repeatedly failing messages.
    Value: !Ref DeadLetterQueue
  LogGroup:
    Description: The logs of all functions.
    Value: !Ref Logs
  AdmissionURL:
    Condition: Admits
    Description: The webhook's URL, without its secret path.
    Value: !GetAtt AdmitFunctionUrl.FunctionUrl
  WebhookSecretArn:
    Condition: Admits
    Description: The secret that stores the webhook's path.
    Value: !Ref WebhookSecret
