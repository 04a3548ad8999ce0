package safetimer.hdfs;

import static safetimer.hdfs.Hook.When.ENTRY;
import static safetimer.hdfs.Hook.When.EXIT;
import static safetimer.hdfs.Hook.When.SUCCESS;

import java.util.List;

/** Every place at which the jar touches Hadoop. */
final class Hooks {
  private static final String MANAGER = "hdfs.server.blockmanagement.DatanodeManager";
  private static final String DATANODE = "hdfs.server.datanode.DataNode";
  private static final String ACTOR = "hdfs.server.datanode.BPServiceActor";
  private static final String REPORTS = "hdfs.server.datanode.IncrementalBlockReportManager";
  private static final String CALLS = "hdfs.protocolPB.DatanodeProtocolClientSideTranslatorPB";

  private static final String OVERRULE =
      "Boolean gone = NameNodeSide.isGone(%s); if (gone != null) return gone.booleanValue();";
  private static final String RESUME = "DataNodeSide.loops().resume();";

  private static final Hook CONNECT =
      new Hook("net.SocketIOWithTimeout", "connect", ENTRY, "if (LinkSide.connect($$)) return;");

  private Hooks() {}

  static List<Hook> of(String part) {
    return switch (String.valueOf(part)) {
      case "namenode" -> nameNode();
      case "datanode" -> dataNode();
      case "client" -> List.of(CONNECT);
      default ->
          throw new Unsupported("end the -javaagent option with =namenode, =datanode or =client");
    };
  }

  private static List<Hook> nameNode() {
    return List.of(
        new Hook("hdfs.server.namenode.NameNode", "initialize", ENTRY, "Fence.requireGate($1);"),
        new Hook(MANAGER, "activate", ENTRY, "NameNodeSide.start(this, namesystem);"),
        new Hook(MANAGER, "registerDatanode", SUCCESS, "NameNodeSide.registered($1);"),
        new Hook(MANAGER, "isDatanodeDead", ENTRY, OVERRULE.formatted("$1")),
        new Hook("hdfs.protocol.DatanodeInfo", "isStale", ENTRY, OVERRULE.formatted("this")));
  }

  private static List<Hook> dataNode() {
    return List.of(
        CONNECT,
        new Hook(DATANODE, "startDataNode", ENTRY, "DataNodeSide.start(getConf());"),
        new Hook(DATANODE, "initBlockPool", ENTRY, "DataNodeSide.loops().beginLoading();"),
        new Hook(DATANODE, "initBlockPool", EXIT, "DataNodeSide.loops().endLoading();"),
        new Hook(CALLS, "registerDatanode", ENTRY, "DataNodeSide.beginRegistering();"),
        new Hook(CALLS, "registerDatanode", EXIT, "DataNodeSide.endRegistering();"),
        new Hook(
            "hdfs.server.datanode.BPOfferService",
            "registrationSucceeded",
            ENTRY,
            "DataNodeSide.registered($2, $1.bpThread);"),
        new Hook(CALLS, null, ENTRY, "DataNodeSide.loops().awaitNameNode();"),
        new Hook(CALLS, null, EXIT, RESUME),
        new Hook(REPORTS, "waitTillNextIBR", ENTRY, "DataNodeSide.loops().rest($1);"),
        new Hook(REPORTS, "waitTillNextIBR", EXIT, RESUME),
        new Hook(ACTOR, "sleepAndLogInterrupts", ENTRY, "DataNodeSide.loops().rest((long) $1);"),
        new Hook(ACTOR, "sleepAndLogInterrupts", EXIT, RESUME),
        new Hook(ACTOR, "sleepAfterException", ENTRY, "DataNodeSide.loops().rest(1000L);"),
        new Hook(ACTOR, "sleepAfterException", EXIT, RESUME),
        new Hook(ACTOR, "blockReport", ENTRY, "DataNodeSide.loops().beginChore();"),
        new Hook(ACTOR, "blockReport", EXIT, "DataNodeSide.loops().endChore();"),
        // A loop that has ended is a chore without end, unless the operator took its NameNode away.
        new Hook(ACTOR, "cleanUp", ENTRY, "DataNodeSide.loops().beginChore();"),
        new Hook(
            ACTOR, "stop", ENTRY, "if (dn.shouldRun()) DataNodeSide.loops().forget(bpThread);"));
  }
}
